// Package follow watches over git's repositories while a unit runs.
//
// It lets git in the unit update a protected path, but only to what the path
// holds at a commit that the host vouches for. It remembers which branches
// units have moved, so that those vouch for nothing. And when the unit has
// ended, it checks the unit's commits.
package follow

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Options describe the unit to watch.
type Options struct {
	Policy *policy.Policy
	Caller policy.Caller
	// Unit is the unit's ID, and Dir its own directory in the state directory.
	Unit, Dir string
	// Nested lists the work trees inside the workspace, from its root.
	Nested []string
	// Seen says that every change to a git directory will come to Around.
	Seen bool
	// ReadOnly says that the unit can change no repository, so none is watched.
	ReadOnly bool
	// Running is first used when the unit has started.
	Running Unit
}

// Unit is the running unit, as following needs it.
type Unit struct {
	Files fileop.Files
	Plan  func() *mounts.Plan
	// Note comes before git's change to a guarded path of the host, and Rearm after a batch of them.
	Note  func(host string)
	Rearm func()
	// Kept is told of a path that stays as it is, although git believes that it has changed it.
	Kept   func(host string)
	Record func(audit.Event)
	// Copied is told the unit's path of a hidden file that has been checked out in a worktree of its own.
	Copied func(path string)
	// Keep is asked to make each change.
	Keep fileop.Keeper
}

// Watch is one unit's dealings with git. The broker calls Around and Follow
// with the unit's rights, concurrently, while the caller waits.
type Watch struct {
	ctx       context.Context
	policy    *policy.Policy
	site      history.Site
	unit      Unit
	workspace *safefs.Dir
	seen      bool
	// dirs are the work trees, from the workspace. Their servers are looked for at the first connection.
	dirs    []string
	servers func() ([]*server, error)
	leaving sync.WaitGroup

	added    addedTrees
	steering *steeringFiles
	jjFile   atomic.Pointer[jjFile]

	mu sync.Mutex
	// trees are the work trees that were there at the start, unless they are staged.
	trees []*workTree
	// known holds the watches on their refs by common directory, and refWatches holds all by key.
	known, refWatches map[string]*history.RefWatch
	// removedHooks holds, by host path, the refusals of the hooks that an installer believes it has removed.
	removedHooks map[string]audit.Event
}

// Open records the repositories as they are before the unit starts. ctx ends any wait for a remote while it runs.
func Open(ctx context.Context, o Options) (_ *Watch, err error) {
	w := &Watch{
		ctx: ctx, unit: o.Running, policy: o.Policy, seen: o.Seen, removedHooks: map[string]audit.Event{},
		known: map[string]*history.RefWatch{}, refWatches: map[string]*history.RefWatch{},
		steering: newSteeringFiles(),
		site:     history.NewSite(o.Policy, o.Caller, state.Unit{ID: o.Unit, Dir: o.Dir}),
	}
	if w.workspace, err = safefs.OpenDir(o.Policy.Workspace); err != nil {
		return nil, err
	}
	w.dirs, w.servers = append([]string{w.site.Root(o.Policy.Workspace)}, o.Nested...), sync.OnceValues(w.findServers)
	if o.ReadOnly {
		return w, nil
	}
	for _, dir := range w.dirs {
		if err := w.add(dir); err != nil {
			return nil, errors.Join(err, w.Close())
		}
	}
	if !o.Seen {
		w.suspectSteering()
	}
	return w, nil
}

// Around calls do, at most once, for a permitted change in the repository at common, and notes what
// that does to refs and remotes. When git gives up its lock on an index, it also makes the changes that git has asked for.
func (w *Watch) Around(c *fileop.Change, common string, do func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.treeOfLock(c); t != nil {
		return w.aroundLock(t, c, do)
	}
	return w.aroundRefs(c, common, do)
}

// Finish is for when the unit is dead. protects is given paths from the workspace.
func (w *Watch) Finish(ctx context.Context, protects func(rel string) bool) (r Report, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range w.removedHooks {
		w.unit.Record(event)
	}
	for _, t := range w.trees {
		w.relocate(t)
		w.abandon(t)
		if t.jj != nil {
			w.abandon(t.jj)
		}
	}
	r, err = w.checkCommits(ctx, w.noticingCommits(protects))
	for _, t := range w.trees {
		w.checkSteering(ctx, t)
	}
	return r, err
}

// relocate finds a work tree again if the host has renamed the workspace.
func (w *Watch) relocate(t *workTree) {
	if now, err := safefs.PathOf(w.workspace.Fd()); err == nil {
		t.Relocate(now)
	}
}

// Now says where the host has a path that it had at the start, since it may have renamed the workspace.
func (w *Watch) Now(host string) string {
	if rel, inside := safefs.Rel(w.policy.Workspace, host); inside {
		if now, err := safefs.PathOf(w.workspace.Fd()); err == nil {
			return safefs.Join(now, rel)
		}
	}
	return host
}

// Site is the unit on whose account repositories are read.
func (w *Watch) Site() history.Site { return w.site }

// Repos returns the repositories as they were at the start, by their work trees.
func (w *Watch) Repos() map[string]*history.Repo {
	repos := map[string]*history.Repo{}
	for _, t := range w.trees {
		repos[t.root] = t.Repo
	}
	return repos
}

// Close releases the watch, whether or not the unit has run.
func (w *Watch) Close() (err error) {
	w.leaving.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range w.refWatches {
		err = errors.Join(err, t.End())
		t.Drop()
	}
	return errors.Join(err, w.workspace.Close())
}
