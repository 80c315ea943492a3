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
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// maxWatches bounds the descriptors that are kept for repositories which the unit makes.
const maxWatches = 256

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
	// Running is first used when the unit has started.
	Running Unit
}

// Unit is the running unit, as following needs it.
type Unit struct {
	Files fileop.Files
	Plan  func() *mounts.Plan
	// Note comes before git's change to a guarded path of the host, and Rearm after a batch of them.
	Note   func(host string)
	Rearm  func()
	Record func(audit.Event)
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
		site: history.NewSite(o.Policy, o.Caller, state.Unit{ID: o.Unit, Dir: o.Dir}),
	}
	if w.workspace, err = safefs.OpenDir(o.Policy.Workspace); err != nil {
		return nil, err
	}
	w.dirs, w.servers = append([]string{w.site.Root(o.Policy.Workspace)}, o.Nested...), sync.OnceValues(w.findServers)
	for _, dir := range w.dirs {
		if err := w.add(dir); err != nil {
			return nil, errors.Join(err, w.Close())
		}
	}
	return w, nil
}

func (w *Watch) add(dir string) error {
	staged := w.policy.Mode == policy.Staged
	if staged && (w.seen || len(w.site.Writable) == 1) {
		return nil
	}
	repo, err := w.site.Open(w.policy.Workspace, dir)
	if err != nil || repo == nil {
		return err
	}
	common := string(repo.CommonDir)
	t, err := w.refWatch(common)
	if err != nil {
		return err
	}
	t.Explains(repo)
	if !staged {
		w.known[common] = t
		w.trees = append(w.trees, &workTree{Repo: repo, root: repo.WorkTree(), gitDir: string(repo.GitDir), followed: map[string]followed{}, indexed: map[string]indexed{}})
	}
	if w.seen {
		return nil
	}
	// Nothing will say who moves a branch, here or in a remote that the unit can write.
	if !staged {
		err = t.Hold()
	}
	for _, remote := range repo.LocalRemotes() {
		if slices.ContainsFunc(w.site.Writable, func(dir string) bool { return safefs.Within(dir, remote) }) {
			if t, openErr := w.refWatch(remote); openErr == nil {
				err = errors.Join(err, t.Hold())
			}
		}
	}
	return err
}

// refWatch returns the one watch on the refs of a common directory.
func (w *Watch) refWatch(common string) (*history.RefWatch, error) {
	if t := w.known[common]; t != nil {
		return t, nil
	}
	t, err := w.site.WatchRefs(common)
	if err != nil {
		return nil, err
	}
	if other := w.refWatches[t.Key()]; other != nil {
		t.Drop()
		return other, nil
	}
	if len(w.refWatches) >= len(w.known)+maxWatches {
		for key, old := range w.refWatches {
			if old.Idle() {
				old.Drop()
				delete(w.refWatches, key)
			}
		}
	}
	w.refWatches[t.Key()] = t
	return t, nil
}

// Around calls do, at most once, for a permitted change in the repository at common, and notes what
// that does to refs and remotes. When git gives up its lock on an index, it also makes the changes that git has asked for.
func (w *Watch) Around(c *fileop.Change, common string, do func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t := w.treeOfLock(c); t != nil {
		return w.aroundLock(t, c, do)
	}
	for _, t := range w.trees {
		if c.Op == fileop.Remove && slices.Contains(replayDirs, c.Name) && path.Dir(c.Host) == t.gitDir {
			t.endReplay()
		}
	}
	// A rename may take a file from one repository to another.
	for _, e := range []*fileop.Entry{&c.Entry, c.From} {
		if e != nil {
			inner := do
			do = func() error { return w.track(c, e, common, inner) }
		}
	}
	return do()
}

// track calls do, and has the record of the entry's repository know of it.
func (w *Watch) track(c *fileop.Change, e *fileop.Entry, common string, do func() error) error {
	file, inside := safefs.Rel(common, e.Host)
	if !inside {
		// The directory is another repository's, or the work tree's.
		return do()
	}
	object, isObject := strings.CutPrefix(file, "objects/")
	arrives := e != c.From && (c.Op == fileop.Link || c.Op == fileop.Rename)
	if isObject && !arrives || strings.HasPrefix(file, "logs/") {
		return do()
	}
	t, err := w.refWatch(common)
	if err != nil {
		return err
	}
	switch {
	case isObject:
		if err := t.Wrote(c.From.Dir, c.From.Name, strings.Replace(object, "/", "", 1)); err != nil {
			return err
		}
	case e != c.From && w.known[common] == nil && w.isBirth(c, file):
		if err := t.Born(); err != nil {
			return err
		}
	case arrives && strings.EqualFold(file, "config"):
		return t.Configure(path.Base(c.From.Host), do)
	case t.HoldsRefs(file) && !c.MakesDir() && !c.RemovesDir() && c.Op != fileop.Alter:
		if err := plainOnly(c); err != nil {
			return err
		}
		return t.Change(file, do)
	}
	return do()
}

// isBirth says whether a change gives a directory one of the entries that make it a repository.
func (w *Watch) isBirth(c *fileop.Change, file string) bool {
	return rules.Is(file, "HEAD", "objects", "refs") && c.Op != fileop.Remove && c.Look(w.unit.Files) == nil && c.Type == 0
}

// plainOnly refuses to give a ref a second name, through which a unit could
// later move it unseen. It holds even where git is not guarded.
// Programs that get EXDEV copy instead.
func plainOnly(c *fileop.Change) error {
	switch c.Op {
	case fileop.Symlink:
		return unix.EPERM
	case fileop.Link:
		return unix.EXDEV
	case fileop.Rename:
		if c.Exchanges() || c.From.Type != 0 && (c.From.Type != unix.DT_REG || c.From.Links > 1) {
			return unix.EXDEV
		}
	}
	return nil
}

// Report is what a unit did to the repositories, as sandbox.Commits describes it.
type Report struct {
	Refs    []string
	Commits []audit.Activity
	Events  []audit.Event
}

// Finish is for when the unit is dead. protects is given paths from the workspace.
func (w *Watch) Finish(ctx context.Context, protects func(rel string) bool) (r Report, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range w.removedHooks {
		w.unit.Record(event)
	}
	// Without a broker, this is the first that we hear of a new repository.
	if repo, findErr := gitdir.Find(w.policy.Workspace); findErr == nil && w.known[repo.Common] == nil && !w.seen && w.policy.Mode != policy.Staged {
		if t, openErr := w.refWatch(repo.Common); openErr == nil {
			err = t.Born()
		}
	}
	for _, t := range w.refWatches {
		err = errors.Join(err, t.End())
	}
	reported := map[string]bool{}
	for _, t := range w.trees {
		w.relocate(t)
		w.abandon(t)
		t.endReplay()
		work, found, checkErr := t.Check(ctx, protects)
		// Work trees that share their refs would each report a rewritten one.
		found = slices.DeleteFunc(found, func(e audit.Event) bool { return e.Kind == audit.RefRewritten && reported[string(t.CommonDir)] })
		reported[string(t.CommonDir)] = true
		r.Commits = append(r.Commits, slices.DeleteFunc(work.Made, func(a audit.Activity) bool {
			return slices.ContainsFunc(r.Commits, func(b audit.Activity) bool { return a.Commit == b.Commit })
		})...)
		r.Refs, r.Events, err = append(r.Refs, work.Names()...), append(r.Events, found...), errors.Join(err, checkErr)
	}
	return r, err
}

// relocate finds a work tree again if the host has renamed the workspace.
func (w *Watch) relocate(t *workTree) {
	if now, err := safefs.PathOf(w.workspace.Fd()); err == nil {
		t.Relocate(now)
	}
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
