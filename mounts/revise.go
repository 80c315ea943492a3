package mounts

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

// ErrMoved is the error of a layout whose sources are no longer where they were.
var ErrMoved = errors.New("the host has moved the workspace or a mount")

// News is what a revision must know of the run so far.
type News struct {
	// Dirs are directories of the host in which protected names may have appeared.
	Dirs []string
	// Added is the target of a bind that the earlier plan did not have.
	Added string
	// UnitMade says whether the unit made the repository or the file at a host path.
	UnitMade func(path string) bool
}

// Revise returns the plan for the host as it is now. It reads only what the
// earlier plan guards and the directories in the news, and it drops no protection.
func (l *Layout) Revise(ctx context.Context, earlier *Plan, news News) (*Plan, error) {
	if err := l.unmoved(); err != nil {
		return nil, err
	}
	p, old := l.newPlanner(), earlier.facts
	p.unitMade, p.revising, p.earlier, p.unmounted = news.UnitMade, true, old, slices.Clone(old.Unmounted)
	s := &scan{ctx: ctx, workspace: old.Workspace}
	for _, dir := range slices.Concat([]string{old.Workspace}, old.Followed, news.Dirs) {
		s.run(directory{path: dir, cursor: l.patterns.at(dir).Shallow()})
	}
	s.closed, s.matches = nil, slices.DeleteFunc(s.matches, func(m match) bool { return news.UnitMade(m.path) })
	for _, path := range old.Followed {
		s.followed = append(s.followed, directory{path: path})
	}
	s.workTrees = slices.DeleteFunc(slices.Clone(old.WorkTrees), func(dir string) bool { return !exists(dir + "/.git") })
	s.bare = slices.DeleteFunc(slices.Clone(old.Repos), func(dir string) bool { return !exists(dir) })
	steps := []func(*scan) error{p.guardMatches, p.guardRepos, p.guardTops, p.guardSources}
	if i := slices.IndexFunc(l.binds, func(b bind) bool { return b.Target == news.Added }); i >= 0 {
		s.run(l.root(&l.binds[i]))
		s.sockets, steps = append(s.sockets, boundSockets()...), append(steps, p.hideUnwalked, p.guardDenied, p.guardSockets)
	}
	if s.err != nil {
		return nil, s.err
	}
	for _, step := range steps {
		if err := step(s); err != nil {
			return nil, err
		}
	}
	if err := p.guardAgain(old.Targets); err != nil {
		return nil, err
	}
	return p.finish(facts{Began: old.Began, Matches: old.Matches, Credentials: old.Credentials}, s)
}

// guardAgain carries the targets of an earlier plan over. Where the host has removed a whole directory, or
// has made and removed a great many matches, the patterns say all that there is to say.
func (p *planner) guardAgain(targets map[string]target) error {
	const maxVacated = 256
	vacated := 0
	for _, path := range slices.Sorted(maps.Keys(targets)) {
		t := targets[path]
		if t.Why.Kind == Pin || t.Why.Part || t.Why.Via == "" && !exists(filepath.Dir(path)) {
			continue
		}
		if t.vacant() && t.Why.Via == "" && len(p.patterns.at(path).Matched()) > 0 && !exists(path) {
			if vacated++; vacated > maxVacated {
				continue
			}
		}
		t.Why.Split = false
		if err := p.guard(path, t.Why); err != nil {
			return err
		}
	}
	return nil
}

func (l *Layout) unmoved() error {
	for _, b := range l.binds {
		if b.Role != ownBind && b.info.Type == dirType && b.Writable && safefs.Trace(b.Source).Info.ID != b.info.ID {
			return ErrMoved
		}
	}
	return nil
}

// exists takes a path that cannot be looked at to be there.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !safefs.Gone(err)
}

// Source identifies the file that a bind showed when it was laid out. The
// sources of the supervisor's own binds may be made later, and are looked at now.
func (l *Layout) Source(target string) FileID {
	i := slices.IndexFunc(l.binds, func(b bind) bool { return b.Target == target })
	if b := l.binds[i]; b.Role != ownBind {
		return FileID(b.info.ID)
	}
	return FileID(safefs.Trace(l.binds[i].Source).Info.ID)
}

// Ways lists the directories of the unit in which the host can take a guard away, or put a protected name.
func (p *Plan) Ways() []string {
	ways := map[string]bool{p.facts.Workspace: true}
	for path, why := range p.facts.Names {
		if host, _ := p.At(filepath.Dir(path)).Host(); host != "" {
			ways[filepath.Dir(path)] = true
		}
		if why.Rule == rules.Config {
			ways[filepath.Dir(path)+"/worktrees"] = true
		}
	}
	return slices.Sorted(maps.Keys(ways))
}
