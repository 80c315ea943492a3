package loopback

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// DNSPort is where a resolver is asked.
const DNSPort = 53

// Diversion receives what a unit sends to the pool and to chosen addresses.
//
// Listening on those addresses would be simpler, but Linux then refuses the
// same port to a server of the unit that binds 0.0.0.0. So the kernel redirects
// the traffic to ports that it picked itself.
type Diversion struct {
	// Queries gets the datagrams for the resolver.
	Queries net.PacketConn
	// Streams get the TCP connections, to any port. The local address of each
	// is the one that the unit asked for.
	Streams []net.Listener
}

// Divert sets up the unit's one diversion. The unit has no right to change it.
func (s Socket) Divert(ctx context.Context, addresses []netip.Addr) (_ Diversion, err error) {
	var d Diversion
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	if d.Queries, err = s.listenUDP(ctx, netip.AddrPortFrom(Localhost(), 0)); err != nil {
		return Diversion{}, err
	}
	rules := []redirect{{
		protocol: unix.IPPROTO_UDP, from: single(netip.MustParseAddr(Resolver)), fromPort: DNSPort, to: portOf(d.Queries.LocalAddr()),
	}}
	prefixes := []netip.Prefix{netip.MustParsePrefix(Pool)}
	for _, address := range addresses {
		prefixes = append(prefixes, single(address))
	}
	ports := map[netip.Addr]uint16{}
	for _, prefix := range prefixes {
		local := Localhost()
		if prefix.Addr().Is6() {
			local = netip.IPv6Loopback()
		}
		if ports[local] == 0 {
			listener, err := s.Listen(ctx, netip.AddrPortFrom(local, 0))
			if err != nil {
				return Diversion{}, err
			}
			d.Streams, ports[local] = append(d.Streams, divertedListener{listener.(*net.TCPListener)}), portOf(listener.Addr())
		}
		rules = append(rules, redirect{protocol: unix.IPPROTO_TCP, from: prefix, to: ports[local]})
	}
	if err := s.send(ctx, unix.NETLINK_NETFILTER, ruleset(rules)); err != nil {
		return Diversion{}, fmt.Errorf("add nftables rules: %w", err)
	}
	for _, address := range slices.DeleteFunc(slices.Clone(addresses), netip.Addr.IsLoopback) {
		if err := s.send(ctx, unix.NETLINK_ROUTE, localRoute(address)); err != nil {
			return Diversion{}, fmt.Errorf("add a route to %s: %w", address, err)
		}
	}
	return d, nil
}

// AppearOnline gives the unit an address of each kind beside 127.0.0.1 and ::1.
// With AI_ADDRCONFIG, glibc looks up no IPv4 address for a host that has none,
// and hides ::1 from a host that has only such a one.
func (s Socket) AppearOnline(ctx context.Context) error {
	// A kernel without IPv6 has no ::1 to hide.
	_ = s.send(ctx, unix.NETLINK_ROUTE, localAddress(netip.MustParseAddr("fe80::1")))
	return s.send(ctx, unix.NETLINK_ROUTE, localAddress(netip.MustParseAddr(Resolver)))
}

// Close stops the listening.
func (d Diversion) Close() {
	if d.Queries != nil {
		_ = d.Queries.Close()
	}
	for _, listener := range d.Streams {
		_ = listener.Close()
	}
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

func portOf(address net.Addr) uint16 { return netip.MustParseAddrPort(address.String()).Port() }

type divertedListener struct{ *net.TCPListener }

type divertedConn struct {
	*net.TCPConn
	asked netip.AddrPort
}

func (c divertedConn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.asked) }

func (l divertedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if asked, err := destination(conn); err == nil {
			return divertedConn{conn, asked}, nil
		}
		// The kernel forgets a connection that its client has given up.
		_ = conn.Close()
	}
}

// destination asks the kernel where a connection was going before it was redirected.
func destination(conn *net.TCPConn) (asked netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return asked, err
	}
	err = control(raw, func(fd int) error {
		// Package unix has no call that returns a socket address, but these two have room for one.
		if conn.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
			room, err := unix.GetsockoptIPv6Mreq(fd, unix.SOL_IP, unix.SO_ORIGINAL_DST)
			asked = netip.AddrPortFrom(netip.AddrFrom4([4]byte(room.Multiaddr[4:])), binary.BigEndian.Uint16(room.Multiaddr[2:]))
			return err
		}
		room, err := unix.GetsockoptIPv6MTUInfo(fd, unix.SOL_IPV6, unix.SO_ORIGINAL_DST)
		asked = netip.AddrPortFrom(netip.AddrFrom16(room.Addr.Addr), binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, room.Addr.Port)))
		return err
	})
	return asked, err
}
