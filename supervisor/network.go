package supervisor

import (
	"context"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/egress"
	"agent-supervisor/supervisor/internal/certificates"
	"agent-supervisor/supervisor/internal/kit"
	"agent-supervisor/supervisor/redact"
)

// network is a unit's way out.
type network struct {
	gateway *egress.Gateway
	session *session
}

func planNetwork(site kit.Site) (kit.Kit, error) { return certificates.Plan(site), nil }

// checkNetwork reads the caller's proxy settings and model keys, and takes the published ports.
func (u *Unit) checkNetwork(p *plan, s *session) (n *network, err error) {
	n = &network{session: s}
	n.gateway, err = egress.New(p.Policy.Network, egress.Options{LookupEnv: p.Caller.LookupEnv, Redactor: s.secrets.Set, Observer: n})
	if err != nil {
		return nil, err
	}
	u.onUndo(n.close)
	return n, nil
}

// startNetwork opens the gateway, and returns the variables that lead the unit to it.
func (u *Unit) startNetwork(ctx context.Context, s *session, n *network) (map[string]string, error) {
	// From here on it records, so it has to end before the verdict.
	u.onUndo(n.close)
	u.hints = append(u.hints, n.gateway.Hints)
	return n.gateway.Start(ctx, s.box)
}

// liveOrigin is the origin of the entries that are added while a unit runs.
const liveOrigin = "supervisor allow"

// allow adds entries to the allow list of a running unit. It returns what the
// operator would have been told of them at the start.
func (n *network) allow(ctx context.Context, entries ...string) (notes []string, err error) {
	hosts, warnings, err := policy.ParseHosts(policy.Origin{Source: liveOrigin}, entries...)
	if err != nil {
		return nil, err
	}
	told := n.notes()
	if err := n.gateway.Allow(ctx, hosts...); err != nil {
		return nil, err
	}
	return append(warnings, slices.DeleteFunc(n.notes(), func(note string) bool { return slices.Contains(told, note) })...), nil
}

// revoke takes entries off the allow list, and cuts their connections.
func (n *network) revoke(entries ...string) error {
	hosts, _, err := policy.ParseHosts(policy.Origin{Source: liveOrigin}, entries...)
	if err != nil {
		return err
	}
	return n.gateway.Revoke(hosts...)
}

func (n *network) publish(port uint16) error { return n.gateway.Publish(port) }

func (n *network) close() error {
	n.gateway.Close()
	return nil
}

func (n *network) notes() []string { return n.gateway.Notes() }

func (n *network) Record(event audit.Event) { n.session.unit.record.Record(event) }

func (n *network) Leaked(match redact.Match, stream string) { n.session.leaked(match, stream) }
