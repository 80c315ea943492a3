package loopback

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// DNSPort is where a resolver is asked.
const DNSPort = 53

// Diversion receives what a unit sends to the pool and to chosen addresses.
// The unit has no right to change it.
//
// Listening on those addresses would be simpler, but Linux then refuses the
// same port to a server of the unit that binds 0.0.0.0. So the kernel redirects
// the traffic to ports that it picked itself.
type Diversion struct {
	// Queries gets the datagrams for the resolver.
	Queries net.PacketConn

	socket Socket
	serve  func(net.Listener)
	// ports are those of the listeners, on 127.0.0.1 and ::1.
	ports map[netip.Addr]uint16
}

// Divert sets up the unit's one diversion, for the pool. serve is given each
// listener that it needs, now or later, and must close it. The local address of
// a connection there is the one that the unit asked for, with any port.
func (s Socket) Divert(ctx context.Context, serve func(net.Listener)) (*Diversion, error) {
	queries, err := s.listenUDP(ctx, netip.AddrPortFrom(Localhost(), 0))
	if err != nil {
		return nil, err
	}
	d := &Diversion{Queries: queries, socket: s, serve: serve, ports: map[netip.Addr]uint16{}}
	lookups := redirect{protocol: unix.IPPROTO_UDP, from: single(netip.MustParseAddr(Resolver)), fromPort: DNSPort, to: portOf(queries.LocalAddr())}
	if err := d.redirect(ctx, netip.MustParsePrefix(Pool), lookups); err != nil {
		_ = queries.Close()
		return nil, err
	}
	return d, nil
}

// DivertRange receives the connections to a range of loopback addresses, as a Diversion does.
// The range must be a whole number of bytes long.
func (s Socket) DivertRange(ctx context.Context, addresses netip.Prefix, serve func(net.Listener)) error {
	d := &Diversion{socket: s, serve: serve, ports: map[netip.Addr]uint16{}}
	return d.redirect(ctx, addresses)
}

// Add diverts the connections to one more address, for good.
func (d *Diversion) Add(ctx context.Context, address netip.Addr) error {
	if err := d.redirect(ctx, single(address)); err != nil || address.IsLoopback() {
		return err
	}
	if err := d.socket.send(ctx, unix.NETLINK_ROUTE, localRoute(address)); err != nil {
		return fmt.Errorf("add a route to %s: %w", address, err)
	}
	return nil
}

func (d *Diversion) redirect(ctx context.Context, prefix netip.Prefix, rules ...redirect) error {
	local := Localhost()
	if prefix.Addr().Is6() {
		local = netip.IPv6Loopback()
	}
	if d.ports[local] == 0 {
		listener, err := d.socket.Listen(ctx, netip.AddrPortFrom(local, 0))
		if err != nil {
			return err
		}
		d.ports[local] = portOf(listener.Addr())
		d.serve(divertedListener{listener.(*net.TCPListener)})
	}
	rules = append(rules, redirect{protocol: unix.IPPROTO_TCP, from: prefix, to: d.ports[local]})
	if err := d.socket.send(ctx, unix.NETLINK_NETFILTER, ruleset(rules)); err != nil {
		return fmt.Errorf("add nftables rules: %w", err)
	}
	return nil
}

// AppearOnline gives the unit an address of each kind beside 127.0.0.1 and ::1.
// With AI_ADDRCONFIG, glibc looks up no IPv4 address for a host that has none,
// and hides ::1 from a host that has only such a one.
func (d *Diversion) AppearOnline(ctx context.Context) error {
	// A kernel without IPv6 has no ::1 to hide.
	_ = d.socket.send(ctx, unix.NETLINK_ROUTE, localAddress(netip.MustParseAddr("fe80::1")))
	return d.socket.send(ctx, unix.NETLINK_ROUTE, localAddress(netip.MustParseAddr(Resolver)))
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
