package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/loopback"
)

// forwarded returns the host's loopback ports on the allow list. The unit gets
// them as they are, for clients that know nothing of proxies.
func (g *Gateway) forwarded() map[uint16]policy.Host {
	ports := map[uint16]policy.Host{}
	for _, entry := range g.allow {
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

func (g *Gateway) forward(ctx context.Context) error {
	for port, entry := range g.forwarded() {
		t := target{entry.Name, port}
		listener, err := g.inside.Listen(ctx, netip.AddrPortFrom(loopback.Localhost(), port))
		if err != nil {
			return fmt.Errorf("forward %s into the unit: %w", t.address(), err)
		}
		g.serve(g.bound(listener, g.outbound), func(near net.Conn) {
			g.recordAllowed(t, entry)
			if w, err := g.outside.find(g.work.ctx, "https", t); err == nil {
				g.carry(near, w, t)
			}
		})
	}
	return nil
}

func (g *Gateway) bindPublished() error {
	forwarded := g.forwarded()
	for _, port := range g.network.Publish {
		if entry, both := forwarded[port]; both {
			return fmt.Errorf("port %d is published, and also allowed as the host's own by %s; drop one of the two", port, entry.Origin)
		}
		if g.published[port] != nil {
			continue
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
	}
	return nil
}

func (g *Gateway) publish() {
	for port, listener := range g.published {
		g.serve(listener, func(near net.Conn) {
			if far, err := g.dialOwn(g.work.ctx, way{target: target{"localhost", port}}); err == nil {
				join(near, far)
			}
		})
	}
}
