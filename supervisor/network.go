package supervisor

import (
	"context"

	"agent-supervisor/audit"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/certificates"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/preset"
	"agent-supervisor/supervisor/redact"
)

// network is a unit's way out.
type network struct {
	gateway *egress.Gateway
	session *session
	news    *preset.News
}

func planNetwork(site kit.Site) (kit.Kit, error) { return certificates.Plan(site), nil }

// openNetwork reads the caller's proxy settings and model keys, and takes the published ports.
func (u *Unit) openNetwork(p *plan, s *session) (err error) {
	n := &network{session: s, news: preset.NewsOf(p.Policy)}
	o := egress.Options{LookupEnv: p.Caller.LookupEnv, Redactor: s.redactor, Observer: n, BeforeConnect: func(host string) (func(), error) { return s.box.Visit(host) }}
	s.network = n
	if p.Policy.Network.Ask {
		o.Asker = n
	}
	if n.gateway, err = egress.New(p.Policy.Network, o); err != nil {
		return err
	}
	u.onClose(n.close)
	return nil
}

// startNetwork opens the gateway, and returns the variables that lead the unit to it.
func (u *Unit) startNetwork(ctx context.Context, s *session) (map[string]string, error) {
	if u.site.Policy.Network.Mode == policy.HostNetwork {
		// No gateway sees this unit's connections, so it counts as connected throughout.
		done, err := s.box.Visit("")
		if err != nil {
			return nil, err
		}
		u.onStop(func() error { done(); return nil })
	}
	// From here on it records, so it has to end before the checks.
	u.onStop(s.network.close)
	return s.network.gateway.Start(ctx, loopback.Socket(s.box.Socket))
}

func (n *network) close() error {
	n.gateway.Close()
	return nil
}

func (n *network) notes() []string { return n.gateway.Notes() }

func (n *network) Ask(ctx context.Context, host string) {
	if !n.news.Due(host) {
		n.session.Ask(ctx, host)
	}
}

func (n *network) Record(event audit.Event) {
	if n.news.Take(event.Host) {
		event.Expected = event.Kind == audit.NetBlocked
	}
	n.session.unit.record.Record(event)
}

func (n *network) Leaked(match redact.Match, stream string) { n.session.leaked(match, stream) }
