package supervisor

import (
	"context"
	"net"

	"agent-supervisor/sandbox/egress"
	"agent-supervisor/supervisor/internal/kit"
)

// network is a unit's way out.
type network struct{ gateway *egress.Gateway }

func planNetwork(kit.Site) (kit.Kit, error) { return kit.Kit{}, nil }

// checkNetwork reads the caller's proxy settings and model keys.
func (u *Unit) checkNetwork(p *plan, s *session) (*network, error) {
	gateway, err := egress.New(p.Policy.Network, egress.Options{
		LookupEnv: p.Caller.LookupEnv, Redactor: s.secrets.Set, OnMatch: s.leaked, Record: u.record.Record,
	})
	return &network{gateway}, err
}

// startNetwork opens the gateway, and returns the variables that lead the unit to it.
func (u *Unit) startNetwork(ctx context.Context, s *session, n *network) (map[string]string, error) {
	u.onUndo(n.gateway.Close)
	return n.gateway.Start(egress.Namespace{
		Listen: func(port uint16) (net.Listener, error) { return s.box.Listen(ctx, port) },
		Dial:   func(port uint16) (net.Conn, error) { return s.box.Dial(context.WithoutCancel(ctx), port) },
	})
}

func (n *network) notes() []string { return n.gateway.Notes() }
