package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"agent-supervisor/internal/loopback"
)

// publication is a port of the host's loopback that leads into the unit.
type publication struct {
	listener net.Listener
	inUnit   uint16
	// Its connections end with ctx.
	ctx context.Context
	cut context.CancelCauseFunc
}

// publishes says whether the host is led to this port of the unit.
func (g *Gateway) publishes(inUnit uint16) bool {
	for _, p := range g.published {
		if p.inUnit == inUnit {
			return true
		}
	}
	return false
}

func (g *Gateway) bindPublished(port, inUnit uint16) error {
	if entry, both := g.reach().hostPorts()[netip.AddrPortFrom(loopback.Localhost(), inUnit)]; both {
		return errBothWays(inUnit, entry)
	}
	switch {
	case port == 0 || inUnit == 0:
		return errors.New("a port is a number from 1 to 65535")
	case g.published[port] != nil:
		return fmt.Errorf("cannot publish port %d: it leads to the unit's port %d; revoke that first", port, g.published[port].inUnit)
	case slices.Contains(g.ownPorts, inUnit):
		// Every user of the host would get the unit's routes, with their keys.
		return fmt.Errorf("cannot publish port %d: the supervisor uses it in the unit; choose another", inUnit)
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:"+portString(port))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("cannot publish port %d: it is in use on the host; free it, or choose another with --publish HOST_PORT:%d", port, inUnit)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("cannot publish port %d: the host keeps it for root; choose one above 1023 with --publish HOST_PORT:%d", port, inUnit)
	case err != nil:
		return fmt.Errorf("cannot publish port %d: %w", port, err)
	}
	p := &publication{listener: g.bound(listener, g.inbound), inUnit: inUnit}
	p.ctx, p.cut = context.WithCancelCause(g.work.ctx)
	g.published[port] = p
	return nil
}

func (g *Gateway) servePublished(p *publication) {
	g.serve(p.listener, func(near net.Conn) {
		if far, err := g.dialOwn(p.ctx, way{target: target{"localhost", p.inUnit}}); err == nil {
			loopback.Join(p.ctx, near, far)
		}
	})
}
