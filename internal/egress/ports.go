package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
)

// hostPorts returns the host's loopback ports on the list, by the address at which the unit finds each.
func (l allowList) hostPorts() map[netip.AddrPort]policy.Host {
	ports := map[netip.AddrPort]policy.Host{}
	// An address leads to the same one of the host if that is listed, and else to the nearest that is.
	for address, names := range map[netip.Addr][]string{
		loopback.Localhost(): {"::1", "localhost", "127.0.0.1"},
		netip.IPv6Loopback(): {"localhost", "::1"},
	} {
		for _, name := range names {
			for _, entry := range l {
				if entry.Name != name {
					continue
				}
				for _, port := range portsOf(entry) {
					ports[netip.AddrPortFrom(address, port)] = entry
				}
			}
		}
	}
	return ports
}

func errBothWays(port uint16, entry policy.Host) error {
	return fmt.Errorf("port %d is published, and also allowed as the host's own by %s; drop one of the two", port, entry.Origin)
}

// forward has the unit's loopback lead to the host's ports on the list, and to no others.
func (g *Gateway) forward(ctx context.Context, list allowList) error {
	wanted := list.hostPorts()
	for at, listener := range g.forwarded {
		if _, kept := wanted[at]; !kept {
			_ = listener.Close()
			delete(g.forwarded, at)
		}
	}
	for at, entry := range wanted {
		switch {
		case g.forwarded[at] != nil:
			continue
		case g.publishes(at.Port()):
			return errBothWays(at.Port(), entry)
		}
		listener, err := g.inside.Listen(ctx, at)
		switch {
		case errors.Is(err, syscall.EADDRINUSE):
			return fmt.Errorf("cannot allow the host's port %d: a server in the unit has that port; stop it first", at.Port())
		case at.Addr().Is6() && (errors.Is(err, syscall.EAFNOSUPPORT) || errors.Is(err, syscall.EADDRNOTAVAIL)):
			continue // The kernel has no IPv6.
		case err != nil:
			return fmt.Errorf("forward the host's port %d into the unit: %w", at.Port(), err)
		}
		g.forwarded[at] = listener
		g.serve(g.bound(listener, g.outbound), g.toTheEnd(func(near net.Conn) { g.toHostPort(near, at) }))
	}
	return nil
}

func (g *Gateway) toHostPort(near net.Conn, at netip.AddrPort) {
	port := at.Port()
	names := []target{{"localhost", port}, {"127.0.0.1", port}, {"::1", port}}
	if names = slices.DeleteFunc(names, func(t target) bool { return !g.serves(t) }); len(names) > 0 {
		g.intercept(near, names...)
		return
	}
	entry, listed := g.permits.list().hostPorts()[at]
	t := target{entry.Name, port}
	if !listed || g.admitTunnel(t, t) != nil {
		loopback.Reset(near)
		return
	}
	g.recordAllowed(t, entry)
	if w, err := g.outside.find(g.work.ctx, "https", t); err == nil {
		g.carry(near, w, t)
	}
}

func bothLoopbacks() []netip.Addr { return []netip.Addr{loopback.Localhost(), netip.IPv6Loopback()} }

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

// meansTheUnit says whether a host can be nothing but the unit itself.
func meansTheUnit(name string) bool {
	address, _ := netip.ParseAddr(name)
	return name == loopback.Hostname || address.IsUnspecified()
}

// mayBeTheUnit also holds for what the host calls itself.
func mayBeTheUnit(name string) bool {
	address, _ := netip.ParseAddr(name)
	return meansTheUnit(name) || isLocalhost(name) || address.IsLoopback()
}

// staysInside says whether a request to the proxy is for a server of the unit.
// Not every client heeds NO_PROXY.
func (g *Gateway) staysInside(t target) bool {
	address, _ := netip.ParseAddr(t.name)
	return g.options.Neighbours[t.name].IsValid() || mayBeTheUnit(t.name) && !g.reach().has(t) && !g.names.isListed(address)
}

// dialOwn connects to a server of the unit.
func (g *Gateway) dialOwn(ctx context.Context, to way) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	address, _ := netip.ParseAddr(to.name)
	if !address.IsLoopback() {
		address = g.options.Neighbours[to.name]
	}
	if address.IsValid() {
		conn, err = g.inside.Dial(ctx, netip.AddrPortFrom(address, to.port))
	} else {
		conn, err = loopback.DialLocal(ctx, g.inside.Dial, to.port)
	}
	if err != nil {
		return nil, noServer{err}
	}
	return g.work.owned(conn), nil
}

// noServer is the error of a connection to the unit that nothing took.
type noServer struct{ error }
