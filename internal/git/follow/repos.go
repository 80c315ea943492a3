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
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// maxTrackers bounds the descriptors that are kept for repositories which the unit makes.
const maxTrackers = 256

// Options describe the unit to watch.
type Options struct {
	Policy *policy.Policy
	Caller policy.Caller
	// Unit is the unit's ID, and Dir its own directory in the state directory.
	Unit, Dir string
	// Nested lists the work trees inside the workspace, from its root.
	Nested []string
	// Brokered says that every change to a git directory will come to Around.
	Brokered bool
}

// Guards is the part of an [enforce.Enforcer] that following needs.
type Guards interface {
	Note(host string, actor audit.Actor)
	Rearm()
	Plan() *mounts.Plan
}

// Watch is one unit's dealings with git. It is an [enforce.Git].
type Watch struct {
	ctx       context.Context
	policy    *policy.Policy
	site      history.Site
	guards    Guards
	record    func(audit.Event)
	workspace *safefs.Dir
	brokered  bool
	// dirs are the work trees, from the workspace. Their servers are looked for at the first connection.
	dirs    []string
	servers func() ([]*server, error)
	leaving sync.WaitGroup

	mu sync.Mutex
	// trees are the work trees that were there at the start, unless they are staged.
	trees []*workTree
	// known holds their trackers by common directory, and trackers holds all by key.
	known, trackers map[string]*history.Tracker
	rewrites        []*rewrite
}

// Open records the repositories as they are before the unit starts.
func Open(o Options) (_ *Watch, err error) {
	w := &Watch{
		policy: o.Policy, brokered: o.Brokered, known: map[string]*history.Tracker{}, trackers: map[string]*history.Tracker{},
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
	if staged && (w.brokered || len(w.site.Writable) == 1) {
		return nil
	}
	repo, err := w.site.Open(w.policy.Workspace, dir)
	if err != nil || repo == nil {
		return err
	}
	common := string(repo.CommonDir)
	t, err := w.tracker(common)
	if err != nil {
		return err
	}
	t.Explains(repo)
	if !staged {
		w.known[common] = t
		w.trees = append(w.trees, &workTree{Repo: repo, root: repo.WorkTree(), gitDir: string(repo.GitDir), settled: map[string]settled{}, standing: map[string]standing{}})
	}
	if w.brokered {
		return nil
	}
	// Nothing will say who moves a branch, here or in a remote that the unit can write.
	if !staged {
		err = t.Hold()
	}
	for _, remote := range repo.LocalRemotes() {
		if slices.ContainsFunc(w.site.Writable, func(dir string) bool { return safefs.Within(dir, remote) }) {
			if t, openErr := w.tracker(remote); openErr == nil {
				err = errors.Join(err, t.Hold())
			}
		}
	}
	return err
}

// tracker returns the one tracker of a common directory.
func (w *Watch) tracker(common string) (*history.Tracker, error) {
	if t := w.known[common]; t != nil {
		return t, nil
	}
	t, err := w.site.Track(common)
	if err != nil {
		return nil, err
	}
	if other := w.trackers[t.Key()]; other != nil {
		t.Drop()
		return other, nil
	}
	if len(w.trackers) >= len(w.known)+maxTrackers {
		for key, old := range w.trackers {
			if old.Idle() {
				old.Drop()
				delete(w.trackers, key)
			}
		}
	}
	w.trackers[t.Key()] = t
	return t, nil
}

// Attach must be called before the unit starts. ctx ends any wait for a remote while it runs.
func (w *Watch) Attach(ctx context.Context, guards Guards, record func(audit.Event)) {
	w.ctx, w.guards, w.record = ctx, guards, record
}

// Around notes what a change to a git directory does to refs and remotes. When
// git gives up its lock on an index, it also makes the changes that git has asked for.
func (w *Watch) Around(c enforce.Change, do func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.judgeRewrites(false)
	if t := w.treeOfLock(c); t != nil {
		return w.aroundLock(t, c, do)
	}
	for _, t := range w.trees {
		if c.Op == enforce.Remove && slices.Contains(replayDirs, c.Name) && path.Dir(c.Host) == t.gitDir {
			t.endReplay()
		}
	}
	// A rename may take a file from one repository to another.
	for _, e := range []*enforce.Entry{&c.Entry, c.From} {
		if e != nil {
			inner := do
			do = func() error { return w.track(c, e, inner) }
		}
	}
	return do()
}

// track calls do, and has the ledger of the entry's repository know of it.
func (w *Watch) track(c enforce.Change, e *enforce.Entry, do func() error) error {
	common := c.GitDir
	if filepath.Base(filepath.Dir(common)) == "worktrees" {
		common = filepath.Dir(filepath.Dir(common))
	}
	file, inside := safefs.Rel(common, e.Host)
	if !inside {
		// The directory is another repository's, or the work tree's.
		return do()
	}
	object, isObject := strings.CutPrefix(file, "objects/")
	arrives := e != c.From && (c.Op == enforce.Link || c.Op == enforce.Rename)
	if isObject && !arrives || strings.HasPrefix(file, "logs/") {
		return do()
	}
	t, err := w.tracker(common)
	if err != nil {
		return err
	}
	isDir := c.Op == enforce.Make && c.Mode&unix.S_IFMT == unix.S_IFDIR || c.Op == enforce.Remove && c.Flags&unix.AT_REMOVEDIR != 0
	switch {
	case isObject:
		if err := t.Wrote(c.From.Dir, c.From.Name, strings.Replace(object, "/", "", 1)); err != nil {
			return err
		}
	case e != c.From && w.known[common] == nil && isBirth(c, file):
		if err := t.Born(); err != nil {
			return err
		}
	case arrives && strings.EqualFold(file, "config"):
		return t.Configure(path.Base(c.From.Host), do)
	case t.HoldsRefs(file) && !isDir && c.Op != enforce.Alter:
		if err := plainOnly(c); err != nil {
			return err
		}
		return t.Change(file, do)
	}
	return do()
}

// isBirth says whether a change gives a directory one of the entries that make it a repository.
func isBirth(c enforce.Change, file string) bool {
	_, err := safefs.StatEntry(c.Dir, c.Name)
	return slices.Contains([]string{"head", "objects", "refs"}, strings.ToLower(file)) && c.Op != enforce.Remove && errors.Is(err, unix.ENOENT)
}

// plainOnly refuses to give a ref a second name, through which a unit could
// later move it unseen. Programs that get EXDEV copy instead.
func plainOnly(c enforce.Change) error {
	switch c.Op {
	case enforce.Symlink:
		return unix.EPERM
	case enforce.Link:
		return unix.EXDEV
	case enforce.Rename:
		if from, err := safefs.StatEntry(c.From.Dir, c.From.Name); c.Flags&unix.RENAME_EXCHANGE != 0 || err == nil && (from.Type != unix.DT_REG || from.Links > 1) {
			return unix.EXDEV
		}
	}
	return nil
}

// Report is what a unit did to the repositories.
type Report struct {
	// Refs lists the refs that it moved.
	Refs []string
	// Commits lists those that it wrote.
	Commits []audit.Activity
	// Events holds a path.committed for each protected path that its commits
	// change, and a ref.rewritten for each of other people's refs that it harmed.
	Events []audit.Event
}

// Finish is for when the unit is dead. protects is given paths from the workspace.
func (w *Watch) Finish(ctx context.Context, protects func(rel string) bool) (r Report, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.judgeRewrites(true)
	// Without a broker, this is the first that we hear of a new repository.
	if repo, findErr := gitdir.Find(w.policy.Workspace); findErr == nil && w.known[repo.Common] == nil && !w.brokered && w.policy.Mode != policy.Staged {
		if t, openErr := w.tracker(repo.Common); openErr == nil {
			err = t.Born()
		}
	}
	for _, t := range w.trackers {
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
	for _, t := range w.trackers {
		err = errors.Join(err, t.End())
		t.Drop()
	}
	return errors.Join(err, w.workspace.Close())
}
