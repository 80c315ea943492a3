package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"agent-supervisor/internal/loopback"
)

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
	return mayBeTheUnit(t.name) && !g.permits.list().has(t) && !g.names.isListed(address)
}

// dialOwn connects to a server of the unit, which may take only IPv6.
func (g *Gateway) dialOwn(ctx context.Context, to way) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addresses := bothLoopbacks()
	if address, _ := netip.ParseAddr(to.name); address.IsLoopback() {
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
