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

func (w *Watch) checkCommits(ctx context.Context, protects func(rel string) bool) (r Report, err error) {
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
