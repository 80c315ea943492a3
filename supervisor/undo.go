package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// hasUndo says whether the unit's changes to the host's files are recorded.
func (p *plan) hasUndo() bool { return p.brokered() && !p.Policy.Undo.Disabled }

// openUndo follows the gathering of the secrets, since the log has the unit's commands.
func (u *Unit) openUndo(p *plan, s *session) {
	if !p.hasUndo() {
		return
	}
	o := undo.Options{Unit: p.Unit, Size: p.Policy.Undo.Size, Age: p.Policy.Undo.Age}
	if !s.secrets.Empty() {
		o.Redact = s.secrets.Set.String
	}
	s.undo = undo.New(o)
	u.onClose(func() error {
		err := s.undo.Close()
		if tidyErr := s.undo.Tidy(); tidyErr != nil {
			u.console.say(fmt.Sprintf("warning: what undo keeps of older units could not be pruned: %v", tidyErr))
		}
		return err
	})
}

// observer is what the box tells of the unit.
type observer struct {
	*record
	session *session
}

// Keep is asked to make each change to the host's files.
func (o observer) Keep(c *fileop.Change, do func() error) error { return o.session.undo.Keep(c, do) }

// Revert is Keep for what the supervisor takes back.
func (o observer) Revert(c *fileop.Change, do func() error) error {
	return o.session.undo.Revert(c, do)
}

// Undo serves the control socket, and so only the operator.
func (s *session) Undo(question []byte) ([]byte, error) {
	if !s.executing.TryRLock() {
		return nil, errEnded
	}
	defer s.executing.RUnlock()
	s.changing.Lock()
	defer s.changing.Unlock()
	return s.undo.Answer(question, func(request undo.Request) (result undo.Result, err error) {
		s.box.Pause(func() { result, err = s.undo.Undo(request) })
		if result.Begun {
			s.tellOfUndo(result)
		}
		return result, err
	})
}

// tellOfUndo has the log, the agent and whoever reads the unit's output know that its files have changed under it.
func (s *session) tellOfUndo(result undo.Result) {
	detail := "the user put back " + result.Describe()
	s.unit.record.Record(audit.Event{Kind: audit.PathReverted, Actor: audit.ByHost, Path: s.plan.Policy.Workspace, Detail: detail})
	_, _ = fmt.Fprintf(s.unit.record.log.Output("stderr"), "\nsupervisor: %s\n", s.unit.console.redact(detail)) // The log reports its own failure.
	s.unit.console.say(detail)
}

// checkChanges sums up what the unit did to the host's files. It comes before the look at
// its commits, for which it may have to put back the repository's objects.
func (u *Unit) checkChanges(ctx context.Context, s *session, v *verdict) {
	if s.undo == nil {
		return
	}
	report, err := s.undo.Finish(ctx, s.writable())
	v.Changes = report.Changes
	if err != nil {
		// The unit's work stands, and so does what undo has kept.
		v.lines = append(v.lines, text.Line(fmt.Sprintf("could not tell whether the unit destroyed work: %v", err)))
		v.Changes = cmp.Or(v.Changes, &audit.Changes{})
		v.Changes.Unknown = err.Error()
	}
	for _, event := range report.Events {
		u.record.Record(event)
		if event.Kind == audit.WorkDestroyed {
			v.lines = append(v.lines, describeLoss(event))
		}
	}
	id := u.site.Unit.ID
	if slices.ContainsFunc(report.Events, func(e audit.Event) bool { return e.Kind == audit.WorkDestroyed }) {
		v.lines = append(v.lines, fmt.Sprintf("to bring it all back: supervisor undo %s; \"supervisor steps %[1]s\" shows the steps to choose from", id))
	}
	const noticeable = 1 << 30
	if report.Held >= noticeable {
		v.lines = append(v.lines, fmt.Sprintf("the deleted files still take %s, for undo; \"supervisor prune --undo\" frees that", text.Bytes(report.Held)))
	}
}

func describeLoss(e audit.Event) string {
	words := "the unit destroyed " + e.Detail
	if e.Process != nil {
		const longest = 200
		words += " with: " + text.Cut(audittext.Command(e.Process.Argv), longest)
	}
	return text.Line(words)
}

// writable lists the user's directories that the unit could write.
func (s *session) writable() (roots []string) {
	for _, m := range s.mounts() {
		if m.Writable && !safefs.Within(string(s.plan.State), m.Source) {
			roots = append(roots, m.Source)
		}
	}
	return roots
}
