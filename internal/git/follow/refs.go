package follow

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// maxWatches bounds the descriptors that are kept for repositories which the unit makes.
const maxWatches = 256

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
		w.trees = append(w.trees, newWorkTree(repo))
	}
	if w.seen {
		return nil
	}
	// Nothing will say who moves a branch, here or in a remote that the unit can write.
	if !staged {
		err = errors.Join(t.Hold(), repo.KeepIndex())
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

// aroundRefs calls do, and notes what that does to refs and remotes.
func (w *Watch) aroundRefs(c *fileop.Change, common string, do func() error) error {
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
	t, err := w.refWatch(common)
	if err != nil {
		return err
	}
	arrives := e != c.From && (c.Op == fileop.Link || c.Op == fileop.Rename)
	switch {
	case e != c.From && w.known[common] == nil && w.isBirth(c, file):
		if err := t.Born(); err != nil {
			return err
		}
		return do()
	case isInStore(file):
		if err := w.trackObject(t, c, e, common); err != nil {
			return err
		}
		return do()
	case arrives && strings.EqualFold(file, "config"):
		return t.Configure(path.Base(c.From.Host), do)
	case c.MakesDir() || c.RemovesDir() || c.Op == fileop.Alter:
		return do()
	case t.HoldsRefs(file) && (t.IsUsers() || !strings.Contains("/"+file+"/", "/logs/")):
		if err := plainOnly(c); err != nil {
			return err
		}
	case arrives && c.From.Type == unix.DT_DIR:
		if err := do(); err != nil {
			return err
		}
		return t.Arrived(file)
	}
	change := history.FileChange{File: file, Removes: c.Op == fileop.Remove}
	if from, inside := sourceIn(c, common); arrives && inside {
		change.From = from
	}
	return t.Change(change, do)
}

// sourceIn returns the name, from a directory, of the file that a change renames or links.
func sourceIn(c *fileop.Change, dir string) (string, bool) {
	if c.From == nil {
		return "", false
	}
	return safefs.Rel(dir, c.From.Host)
}

// isInStore says whether a file of a common directory is among the objects of git or of Git LFS, or is a directory of them.
func isInStore(file string) bool {
	file = strings.ToLower(file) + "/"
	return strings.HasPrefix(file, "objects/") || strings.HasPrefix(file, "lfs/objects/") || file == "lfs/"
}

// trackObject sees to it that each object which the unit adds is verified, and has
// no second name by which it could be changed afterwards. Programs that get EXDEV copy instead.
func (w *Watch) trackObject(t *history.RefWatch, c *fileop.Change, e *fileop.Entry, common string) error {
	file, _ := safefs.Rel(common, e.Host)
	switch {
	case !t.IsUsers():
	case c.Op == fileop.Open && c.Look(w.unit.Files) == nil && c.Links > 1:
		return unix.EPERM
	case c.Op == fileop.Open || c.Op == fileop.Make && !c.MakesDir():
		t.Writes(file)
	case c.From != nil:
		if err := c.From.Look(w.unit.Files); err != nil {
			return err
		}
		within := safefs.Within(common+"/objects", c.Host) && safefs.Within(common+"/objects", c.From.Host)
		if c.Exchanges() || !within && (c.Op == fileop.Link || c.From.Type == unix.DT_REG && c.From.Links > 1) {
			return unix.EXDEV
		}
		if e == c.From || c.From.Type == 0 {
			return nil
		} else if c.From.Type != unix.DT_REG {
			return unix.EXDEV
		}
		err := t.Adds(file, c.From.Dir, c.From.Name)
		if errors.Is(err, history.ErrFalseObject) {
			w.unit.Record(audit.Event{
				Kind: audit.WriteBlocked, Source: audit.FromBroker, Actor: audit.ByUnit, Path: e.Host, Process: c.Caller.Process(), Rule: rules.Objects.Pattern, Detail: err.Error(),
			})
			return unix.EPERM
		}
		return err
	}
	return nil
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

// RemoveFalseObjects is for when the unit is dead, before undo puts back the objects that a repository needs.
func (w *Watch) RemoveFalseObjects(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.seen {
		return
	}
	for _, t := range w.refWatches {
		for _, event := range t.CheckLoose(ctx) {
			w.unit.Record(event)
		}
	}
}

func (w *Watch) checkCommits(ctx context.Context, protects func(rel string) bool) (r Report, err error) {
	// Without a broker, this is the first that we hear of a new repository.
	if repo, findErr := gitdir.Find(w.policy.Workspace); findErr == nil && w.known[repo.Common] == nil && !w.seen && w.policy.Mode != policy.Staged {
		if t, openErr := w.refWatch(repo.Common); openErr == nil {
			err = t.Born()
		}
	}
	for _, t := range w.refWatches {
		err = errors.Join(err, t.End())
		r.Events = append(r.Events, t.CheckObjects(ctx)...)
	}
	reported := map[string]bool{}
	for _, t := range w.trees {
		work, found, checkErr := t.Check(ctx, protects)
		// Work trees that share their refs would each report a rewritten one.
		found = slices.DeleteFunc(found, func(e audit.Event) bool { return e.Kind == audit.RefRewritten && reported[string(t.CommonDir)] })
		reported[string(t.CommonDir)] = true
		r.Commits = append(r.Commits, work.Made...)
		r.Refs, r.Events, err = append(r.Refs, work.Names()...), append(r.Events, found...), errors.Join(err, checkErr)
	}
	listed := map[string]bool{}
	r.Commits = slices.DeleteFunc(append(r.Commits, w.bornCommits(ctx)...), func(a audit.Activity) bool {
		again := listed[a.Commit]
		listed[a.Commit] = true
		return again
	})
	return r, err
}
