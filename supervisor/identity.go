package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/supervisor/identity/continuity"
)

// checkIdentity compares the agent's files with its ledger, before the start.
func (u *Unit) checkIdentity(p *plan, s *session, guards *mounts.Plan) (err error) {
	s.identity, err = continuity.Begin(p.Policy, p.State, continuity.Options{
		Expect: u.options.ExpectIdentity, Matches: guards.Matches, LookupEnv: p.Caller.LookupEnv,
		Actor: func(host string, since time.Time) (audit.Actor, string) { return s.enforcer.Actor(host, since) },
	})
	if s.identity == nil {
		return err
	}
	before := s.identity.Start()
	u.console.setIdentity(before.Agent, before.Epoch)
	u.record.opening = append(u.record.opening, func() {
		if u.recordIdentity(before); errors.Is(err, continuity.ErrHalt) {
			u.console.sayBlock(before.Diff)
		}
	})
	return err
}

// watchIdentity checks the identity whenever a facet changes, and once more after the unit's death.
func (u *Unit) watchIdentity(s *session) error {
	u.checks = append(u.checks, func(_ context.Context, v *verdict) {
		proposals := u.site.Unit.Path(prune.ProposalsDir)
		after, err := s.identity.Finish(u.site.Unit, proposals, u.console.redact)
		if u.ending.fail(err); err == nil {
			u.ending.fail(state.Remove(proposals))
		}
		u.judgeIdentity(after)
		v.StateDigest = after.StateDigest
		var change string
		if after.Failed {
			change = "the identity changed during the run"
		}
		if v.add("identity-untouched", identityChanged, change); after.Diff != "" {
			v.lines = append(v.lines, after.Diff)
		}
	})
	return s.identity.Watch(u.judgeIdentity)
}

// recordIdentity charges what follows to the agent and epoch of a check, and logs the check.
func (u *Unit) recordIdentity(o continuity.Outcome) {
	u.record.log.SetIdentity(o.Agent, o.Epoch)
	u.console.setIdentity(o.Agent, o.Epoch)
	for _, event := range o.Events {
		u.record.Record(event)
	}
	for _, note := range o.Notes {
		u.console.say(note)
	}
}

// judgeIdentity acts on a check made during or after the run.
func (u *Unit) judgeIdentity(o continuity.Outcome) {
	if o.Halt {
		u.gate.shut.Store(true)
		u.ending.stop(identityChanged, nil)
	}
	if o.Failed && !u.gate.marked.Swap(true) {
		u.ending.note(identityChanged, nil)
		const mark = "identity-untouched FAILED: the agent's identity changed while it ran"
		_, _ = io.WriteString(u.record.log.Output("stderr"), fmt.Sprintf("\nsupervisor: %s\n", mark)) // The log reports its own failure.
		u.console.alert(mark)
	}
	u.recordIdentity(o)
}
