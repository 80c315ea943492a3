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
	explainer := why.New(p.Policy, whyUnit{s})
	// Not the redacted events: a mark in place of a name that the unit chose would show it what is a canary.
	u.record.observe(explainer.Observe)
	if preset.Hooked(p.Site) {
		u.record.Record(audit.Event{Kind: audit.AgentTold, Stream: "start"})
	}
	stop, err := explainer.Serve(ctx, p.Unit)
	if err == nil {
		u.onStop(stop)
	}
	return err
}

// whyUnit is a session as package why sees it.
type whyUnit struct{ *session }

func (t whyUnit) Refusal(path string) (mounts.Refusal, bool) {
	return t.box.Plan().At(path).Refusal()
}

func (t whyUnit) MayAskFor(path string) bool {
	_, err := t.wantUnprotected(path)
	return err == nil
}

func (t whyUnit) Record(e audit.Event) { t.unit.record.Record(e) }

func (t whyUnit) Request(want audit.Want, reason string) string { return t.request(want, reason) }
