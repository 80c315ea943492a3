package supervisor

import (
	"context"

	"agent-supervisor/audit"
	"agent-supervisor/mounts"
	"agent-supervisor/supervisor/internal/provision/preset"
	"agent-supervisor/supervisor/internal/why"
)

// serveAgent starts what tells the agent why it was refused.
func (u *Unit) serveAgent(ctx context.Context, p *plan, s *session) error {
	teller := why.New(p.Policy, toldUnit{s})
	// Not the redacted events: a mark in place of a name that the unit chose would show it what is a canary.
	u.record.see(teller.Observe)
	if preset.Hooked(p.Policy) {
		u.record.Record(audit.Event{Kind: audit.AgentTold, Stream: "start"})
	}
	stop, err := teller.Serve(ctx, p.Unit)
	if err == nil {
		u.onUndo(stop)
	}
	return err
}

// toldUnit is a session as the teller sees it.
type toldUnit struct{ *session }

func (t toldUnit) Refusal(path string) (mounts.Refusal, bool) {
	return t.box.Plan().At(path).Refusal()
}

func (t toldUnit) Record(e audit.Event) { t.unit.record.Record(e) }

func (t toldUnit) Request(host, path, reason string) string { return t.request(host, path, reason) }
