package pending

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// verdict is what becomes of a file. The zero value leaves it as it is.
type verdict struct {
	// why says what would have happened. It is "" for what goes without a word, as a cache does.
	why string
	// content takes the file's place, or the file goes if that is nil.
	content []byte
	changed bool
}

// Finish is for when the unit is dead. It takes back what must not stay, and records that or why it could not.
func (s *Set) Finish(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.files {
		if !s.open[f] {
			s.learn(f)
		}
	}
	clear(s.open)
	if err := s.judge(ctx, s.takeBack); err != nil {
		// The record stays, for the heir.
		s.unjudged(err, "it is taken back in the background, where need be")
		return
	}
	s.record.end()
}

func (s *Set) unjudged(why error, next string) {
	s.Record(audit.Event{
		Kind: audit.PathLeft, Severity: audit.Critical, Path: s.Workspace, Rule: audit.RuleUnchecked,
		Detail: fmt.Sprintf("git's pending work cannot be checked: %v; %s", why, next),
	})
}

// judge calls act for each file that must not stay as it is. It fails only if ctx ends.
func (s *Set) judge(ctx context.Context, act func(*file, verdict)) error {
	byDir := map[string][]*file{}
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		f := s.files[name]
		byDir[f.Dir] = append(byDir[f.Dir], f)
	}
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		r := s.openRepo(ctx, byDir[dir][0].Spot)
		for _, f := range r.withImplied(byDir[dir]) {
			v := r.judge(f)
			if ctx.Err() != nil {
				r.close()
				return context.Cause(ctx)
			}
			if v.changed {
				act(f, v)
			}
		}
		r.close()
	}
	return nil
}

func (r *repo) judge(f *file) verdict {
	if f.Kind == rules.Way || f.Kind == rules.Index {
		return judges[f.Kind](r, f, nil)
	}
	now, err := r.read(f)
	switch {
	case err != nil:
		return f.revert(fmt.Sprintf("it cannot be judged: %v", safefs.Cause(err)))
	case bytes.Equal(now, f.host) && !f.mustExist():
		return verdict{}
	}
	return judges[f.Kind](r, f, now)
}

func (f *file) revert(why string) verdict { return verdict{why, f.host, true} }

func (s *Set) takeBack(f *file, v verdict) {
	event := audit.Event{
		Kind: audit.PathReverted, Severity: audit.Warning, Source: audit.FromBroker, Path: f.path(),
		Rule: rules.Pending.Pattern, Detail: "taken back, since " + v.why,
	}
	// Honest work stops in the middle of a rebase too.
	if f.byGit && f.Kind != rules.Stashes {
		event.Severity = audit.Info
	}
	if err := s.replace(f, v.content); err != nil {
		event.Kind, event.Severity, event.Actor = audit.PathLeft, audit.Critical, audit.ByUnit
		event.Detail = fmt.Sprintf("remove it before you use git there; it could not be taken back (%v), and %s", safefs.Cause(err), v.why)
	} else if v.why == "" {
		return
	}
	s.Record(event)
}

func (s *Set) replace(f *file, content []byte) error {
	parent := path.Dir(s.Now(f.path()))
	defer safefs.Permit(unix.AT_FDCWD, parent)()
	dir, err := safefs.Open(unix.AT_FDCWD, parent, unix.O_PATH|unix.O_DIRECTORY)
	if safefs.Gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(dir)
	c := fileop.Change{Entry: fileop.Entry{Dir: dir, Name: path.Base(f.Name), File: -1, Host: f.path()}, GitDir: repos.Common(f.Dir)}
	if content != nil {
		return s.Revert.Put(c, fileop.Content{Data: content, Mode: 0o644})
	}
	if err := s.Revert.Remove(c); !safefs.Gone(err) {
		return err
	}
	return nil
}
