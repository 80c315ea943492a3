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

// hostPorts returns the host's loopback ports on the list. The unit gets them
// as they are, on its own loopback.
func (l allowList) hostPorts() map[uint16]policy.Host {
	ports := map[uint16]policy.Host{}
	for _, entry := range l {
		if entry.Name != "localhost" && entry.Name != "127.0.0.1" && entry.Name != "::1" {
			continue
		}
		for _, port := range portsOf(entry) {
			if _, taken := ports[port]; !taken {
				ports[port] = entry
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
	for port, listener := range g.forwarded {
		if _, kept := wanted[port]; !kept {
			_ = listener.Close()
			delete(g.forwarded, port)
		}
	}
	for port, entry := range wanted {
		switch {
		case g.forwarded[port] != nil:
			continue
		case g.published[port] != nil:
			return errBothWays(port, entry)
		}
		listener, err := g.inside.Listen(ctx, netip.AddrPortFrom(loopback.Localhost(), port))
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("cannot allow the host's port %d: a server in the unit has that port; stop it first", port)
		} else if err != nil {
			return fmt.Errorf("forward the host's port %d into the unit: %w", port, err)
		}
		g.forwarded[port] = listener
		g.serve(g.bound(listener, g.outbound), g.toTheEnd(func(near net.Conn) { g.toHostPort(near, port) }))
	}
	return nil
}

func (g *Gateway) toHostPort(near net.Conn, port uint16) {
	names := []target{{"localhost", port}, {"127.0.0.1", port}, {"::1", port}}
	if names = slices.DeleteFunc(names, func(t target) bool { return !g.serves(t) }); len(names) > 0 {
		g.intercept(near, names...)
		return
	}
	entry, listed := g.permits.list().hostPorts()[port]
	if !listed {
		loopback.Reset(near)
		return
	}
	t := target{entry.Name, port}
	g.recordAllowed(t, entry)
	if w, err := g.outside.find(g.work.ctx, "https", t); err == nil {
		g.carry(near, w, t)
	}
}

func (g *Gateway) bindPublished(port uint16) error {
	if entry, both := g.reach().hostPorts()[port]; both {
		return errBothWays(port, entry)
	}
	switch {
	case g.published[port] != nil:
		return nil
	case port == 0:
		return errors.New("a port is a number from 1 to 65535")
	case slices.Contains(g.ownPorts, port):
		// Every user of the host would get the unit's routes, with their keys.
		return fmt.Errorf("cannot publish port %d: the supervisor uses it in the unit; choose another", port)
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:"+portString(port))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("cannot publish port %d: it is in use on the host; free it or choose another", port)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("cannot publish port %d: the host keeps it for root; choose one above 1023", port)
	case err != nil:
		return fmt.Errorf("cannot publish port %d: %w", port, err)
	}
	g.published[port] = g.bound(listener, g.inbound)
	return nil
}

func (g *Gateway) servePublished(port uint16) {
	g.serve(g.published[port], func(near net.Conn) {
		if far, err := g.dialOwn(g.work.ctx, way{target: target{"localhost", port}}); err == nil {
			loopback.Join(g.work.ctx, near, far)
		}
	})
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

// dialOwn connects to a server of the unit, which may take only IPv6.
func (g *Gateway) dialOwn(ctx context.Context, to way) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addresses := bothLoopbacks()
	if address, _ := netip.ParseAddr(to.name); address.IsLoopback() {
		addresses = []netip.Addr{address}
	} else if address, known := g.options.Neighbours[to.name]; known {
		addresses = []netip.Addr{address}
	}
	for _, address := range addresses {
		if conn, err = g.inside.Dial(ctx, netip.AddrPortFrom(address, to.port)); !errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
	}
	if err != nil {
		return nil, noServer{err}
	}
	return g.work.owned(conn), nil
}

// noServer is the error of a connection to the unit that nothing took.
type noServer struct{ error }
