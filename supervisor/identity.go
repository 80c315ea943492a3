package supervisor

import (
	"errors"
	"fmt"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/mounts"
)

// openIdentity compares the agent's files with its ledger, before the start.
func (u *Unit) openIdentity(p *plan, s *session, guards *mounts.Plan) (err error) {
	s.identity, err = continuity.Begin(u.identityPolicy(p), string(p.State), continuity.Options{
		Expect: u.options.ExpectIdentity, Matches: guards.Matches, LookupEnv: p.Caller.LookupEnv,
		Actor:       func(host string, since time.Time) (audit.Actor, string) { return s.box.Actor(host, since) },
		Cloned:      func(host string) bool { return s.box.Cloned(host) },
		Unprotected: s.isUnprotected,
	})
	if s.identity == nil {
		return err
	}
	u.onClose(func() error { s.identity.Close(); return nil })
	before := s.identity.Start()
	u.console.setIdentity(before.Agent, before.Epoch)
	u.record.opening = append(u.record.opening, func() {
		u.recordIdentity(before)
		if errors.Is(err, continuity.ErrHalt) {
			u.console.sayBlock(before.Diff)
		}
	})
	return err
}

// watchIdentity checks the identity whenever a facet changes.
func (u *Unit) watchIdentity(s *session) error {
	// The box learns of new files in places where the identity has no watch.
	u.record.listen(func(e audit.Event) {
		switch e.Kind {
		case audit.PathAppeared:
			s.identity.Recheck(e.Path)
		case audit.PathFollowed:
			s.identity.Replaced(e.Path)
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
	if o.Failed {
		u.ending.note(identityChanged, nil)
	}
	if mark := u.console.redact(o.Mark); mark != "" {
		_, _ = fmt.Fprintf(u.record.log.Output("stderr"), "\nsupervisor: %s\n", mark) // The log reports its own failure.
		if o.Failed {
			u.console.alert(mark)
		} else {
			u.console.say(mark) // It can wait for a program that is drawing on the terminal.
		}
	}
	u.recordIdentity(o)
}
