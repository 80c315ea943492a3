package supervisor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/preset"
	"agent-supervisor/supervisor/redact"
)

// gatherSecrets finds all that is to be redacted, but for what only git's history has.
func (u *Unit) gatherSecrets(p *plan, s *session, guards *mounts.Plan, walkTime time.Duration) (err error) {
	places := secrets.Places{Hidden: guards.Hidden(), Named: guards.Credentials(), Repos: guards.Repos(), WalkTime: walkTime}
	places.User.Home, places.User.LookupEnv = p.Caller.Home, p.Caller.LookupEnv
	places.Logins, places.Copied = preset.Private(p.Site, p.kit.Mounts)
	for _, sent := range p.Profile.Secrets {
		places.Sent = append(places.Sent, credential.Found{Name: sent.Name, Value: string(sent.Value)})
	}
	s.secrets, err = secrets.Gather(p.Policy, places, func(warning string) { u.console.say("warning: " + warning) })
	if err != nil {
		return err
	}
	u.record.start.Command, u.console.redact = p.argv, s.secrets.Set.String
	return nil
}

// searchHistory goes on beside the rest of the start. Call wait before the unit can speak.
func (s *session) searchHistory(ctx context.Context, guards *mounts.Plan) (wait func()) {
	p := s.plan
	if len(p.Policy.Hide) == 0 || !p.layout.Hides() {
		return func() {}
	}
	var searching sync.WaitGroup
	searching.Go(func() {
		s.unit.console.say(s.secrets.SearchHistory(ctx, history.NewSite(p.Policy, p.Caller, p.Unit), hidingOf(p.Policy, guards)))
	})
	return searching.Wait
}

func hidingOf(p *policy.Policy, guards *mounts.Plan) secrets.Hiding {
	hiding := secrets.Hiding{Files: guards.Hidden(), Hides: func(path string) bool {
		refusal, refused := guards.At(path).Refusal()
		return refused && refusal.Kind == mounts.Hide
	}}
	for _, rule := range p.Hide {
		hiding.Patterns = append(hiding.Patterns, rule.Pattern)
	}
	return hiding
}

// redactor returns the set for what the unit says now.
func (s *session) redactor() *redact.Set {
	set := s.secrets.Current()
	// If an undo is under way, a later call does it.
	if !s.screened.Load() && !s.secrets.Empty() && s.changing.TryLock() {
		defer s.changing.Unlock()
		s.screenChanges()
	}
	return set
}

// screenChanges has the unit's changes searched for its secrets, before they can be shown.
func (s *session) screenChanges() {
	if s.secrets.Empty() || s.screened.Swap(true) {
		return
	}
	if s.undo != nil {
		s.unit.ending.fail(s.undo.RedactWith(s.secrets.Set.String))
	}
	if mode, ok := s.plan.mode.(*staged); ok {
		s.unit.ending.fail(mode.stage.NoteSecrets())
	}
	if tell := s.unit.options.OnSecrets; tell != nil {
		s.unit.ending.fail(tell(s.secrets.Set.String))
	}
}

// lastLook finds the credentials that came after the unit's last words.
func (s *session) lastLook() error {
	s.secrets.Look()
	s.changing.Lock()
	defer s.changing.Unlock()
	s.screenChanges()
	return nil
}

// redacted is a stream whose secrets may grow in number.
type redacted struct {
	*redact.Writer
	session *session
}

func (s *session) redactTo(w io.Writer, o redact.Options) redacted {
	return redacted{s.secrets.Set.Load().Writer(w, o), s}
}

func (r redacted) Write(p []byte) (int, error) {
	r.Use(r.session.redactor())
	return r.Writer.Write(p)
}

// Did tells the unit's own files from the user's, and knows a new secret before a command's arguments are stored.
func (o observer) Did(a audit.Activity) {
	switch a.Kind {
	case audit.DidWrite, audit.DidRename:
		o.session.secrets.Wrote(a.Path)
	case audit.DidRun:
		o.session.secrets.Look()
	}
	o.record.Did(a)
}

// overwrite is a file in which the unit has put a marker in a secret's place.
type overwrite struct {
	path    string
	command []string
}

// checkSecrets looks for markers that an agent has saved over the values that they stood for.
func (u *Unit) checkSecrets(s *session, v *verdict) {
	const maxReported = 20
	if s.secrets.Empty() || !u.ran {
		return
	}
	found, err := s.overwrites(u.record.log.Totals()[audit.SecretRedacted] > 0)
	if err != nil {
		v.lines = append(v.lines, text.Line(fmt.Sprintf("could not tell whether the unit saved a marker over a secret: %v", err)))
	}
	var undoable []string
	for _, o := range found[:min(len(found), maxReported)] {
		name, inWorkspace := safefs.Rel(u.site.Policy.Workspace, o.path)
		if !inWorkspace {
			name = o.path
		}
		if u.site.Unit.Staged && inWorkspace {
			u.record.Record(audit.Event{
				Kind: audit.PathLeft, Actor: audit.ByUnit, Path: o.path, Rule: "redaction",
				Detail: "the stage has a [REDACTED] marker in place of a secret, so applying it loses the value",
			})
			continue
		}
		event := audit.Event{
			Kind: audit.WorkDestroyed, Actor: audit.ByUnit, Source: audit.FromBroker, Severity: audit.Warning, Rule: audit.LostUntracked,
			Path: o.path, Detail: fmt.Sprintf("a secret in %s (it saved the [REDACTED] marker over the value)", name),
		}
		if o.command != nil {
			event.Process = &audit.Process{Argv: o.command}
		}
		u.record.Record(event)
		v.lines, undoable = append(v.lines, describeLoss(event)), append(undoable, name)
	}
	if s.undo != nil && len(undoable) > 0 {
		v.lines = append(v.lines, "to bring the secret back: "+text.Command(append([]string{"supervisor", "undo", u.site.Unit.ID}, undoable...)))
	}
}

// overwrites compares all edited files if the unit has been shown a marker. It may
// also know one from an earlier session, so the files with credentials are always compared.
func (s *session) overwrites(shown bool) (found []overwrite, err error) {
	judge := func(edit changes.Edit, command []string) bool {
		after := edit.After.Text()
		destroys := secrets.HasMarker(after) && s.secrets.Overwrites(edit.Before.Text(), after)
		if destroys && !slices.ContainsFunc(found, func(o overwrite) bool { return o.path == edit.Path }) {
			found = append(found, overwrite{edit.Path, command})
		}
		return destroys
	}
	mode, isStaged := s.plan.mode.(*staged)
	if isStaged {
		err = mode.stage.Edits(func(edit changes.Edit) { judge(edit, nil) })
	}
	marked := s.secrets.Overwritten()
	if s.undo != nil && err == nil && (shown || len(marked) > 0) {
		err = s.undo.JudgeEdits(judge)
	}
	if s.undo == nil && !isStaged {
		for _, path := range marked {
			found = append(found, overwrite{path: path})
		}
	}
	return found, err
}
