package view

import (
	"fmt"
	"maps"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
)

// Unprotected says that the plan has let go of some paths, and has git in the unit look at them again.
func (s *Set) Unprotected() {
	s.mu.Lock()
	defer s.mu.Unlock()
	plan := s.Plan()
	maps.DeleteFunc(s.kept, func(path string, _ bool) bool { return plan.Unprotects(path) })
	for _, t := range s.trees {
		t.shown = shown{failed: t.shown.failed}
		t.refresh()
	}
	if t := s.staged; t != nil && s.Show != nil {
		if err := t.unmarkStaged(); err != nil {
			t.Record(audit.Event{
				Kind: audit.Gap, Source: audit.FromWatch, Path: t.Dir + "/index", Detail: fmt.Sprintf("git in the unit may pass over an unprotected file: %v", err),
			})
		}
	}
}

// unmarkStaged takes the flags that Stage gave off the entries that are no longer guarded. That index is the unit's own.
func (t *tree) unmarkStaged() error {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(t.marked)), t.isGuarded)
	if len(names) == 0 {
		return nil
	}
	dir := t.InUnit(t.Dir)
	data, _, err := safefs.ReadAt(t.Root, "."+dir+"/index", gitdir.MaxIndex)
	if err != nil {
		return err
	}
	theirs, err := index.Parse(data, t.idSize, t.Now(t.Dir))
	if err != nil {
		return err
	}
	changes := map[string]index.Versions{}
	for _, name := range names {
		delete(t.marked, name)
		if e, ok := theirs.Find(name).Only(); ok {
			e.Flags &^= gitdir.Unwatched
			changes[name] = index.Versions{e}
		}
	}
	return t.Show(dir+"/index", fileop.Content{Data: theirs.With(changes).Bytes()})
}
