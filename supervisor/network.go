package supervisor

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/preset"
	"agent-supervisor/supervisor/internal/relay"
	"agent-supervisor/supervisor/redact"
)

// network is a unit's way out.
type network struct {
	gateway  *egress.Gateway
	session  *session
	news     *preset.News
	warned   sync.Map
	warnings atomic.Int32
}

// openNetwork reads the caller's proxy settings and keys, and takes the published ports.
func (u *Unit) openNetwork(ctx context.Context, p *plan, s *session) (err error) {
	n := &network{session: s, news: preset.NewsOf(p.Policy)}
	o := egress.Options{
		LookupEnv: p.Caller.LookupEnv, Redactor: s.redactor, Learn: s.secrets.Learn, Warn: n.warn, Authorities: p.trust.Callers(), Observer: n,
		Meter:         &u.meter,
		Neighbours:    relay.Addresses(p.Policy.Services),
		Forbidden:     func(host string) error { return forbiddenHost(p.Policy.Managed, host) },
		BeforeConnect: func(host string) (func(), error) { return s.box.Visit(host) },
	}
	u.meter.SetLimit(uint64(p.Policy.Limits.Tokens), u.setupTokens)
	s.network = n
	if p.Policy.Network.Ask {
		o.Asker = n
	}
	if n.gateway, err = egress.New(withoutPresets(p.Policy.Network), o); err != nil {
		return err
	}
	u.onClose(n.close)
	if len(p.kit.APIs) == 0 {
		return nil
	}
	return n.gateway.Serve(ctx, p.kit.APIs, p.trust.Add)
}

// withoutPresets leaves out the hosts and routes of a preset, whose kit has made APIs of them.
func withoutPresets(n policy.Network) policy.Network {
	n.Allow = slices.DeleteFunc(slices.Clone(n.Allow), func(host policy.Host) bool { return host.Origin.Implicit() })
	n.Routes = slices.DeleteFunc(slices.Clone(n.Routes), func(route policy.Route) bool { return route.OfPreset })
	return n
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
	u.onStop(u.followUsage())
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
	if event.Rule == audit.RuleUnlisted && n.session.asking.Insists(event.Host) {
		event.Rule = audit.RuleRefused
	}
	n.session.unit.record.Record(event)
}

func (n *network) Leaked(match redact.Match, stream string) { n.session.leaked(match, stream) }

func (n *network) Did(a audit.Activity) { n.session.unit.record.Did(a) }

// warn says each thing once, since the unit decides how often it happens.
func (n *network) warn(words string) {
	if n.warnings.Load() >= maxNotices {
		return
	}
	if _, said := n.warned.LoadOrStore(words, true); !said {
		n.warnings.Add(1)
		n.session.unit.console.say("warning: " + words)
	}
}
