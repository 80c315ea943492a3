package stage

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
)

// Original is what a path held when a unit began. A file has its digest.
type Original struct {
	Path safefs.Name `json:"path"`
	changes.Entry
}

// Rebase is for an unsealed stage that was filled with the work of a unit that ran on another copy of
// the workspace. Where the workspace differs from what that unit began with, its change is then a conflict.
func (d Dir) Rebase(originals []Original) error {
	s := &Stage{unit: d.unit()}
	var before baseline
	if err := errors.Join(s.load(recordFile, &s.record), s.load(baselineFile, &before)); err != nil {
		return err
	}
	v, err := s.openView(s.workspaceLayer())
	if err != nil {
		return err
	}
	defer v.close()
	upper, err := os.OpenRoot(s.path(s.workspaceLayer().upper))
	if err != nil {
		return err
	}
	defer upper.Close()
	root, err := safefs.OpenDir("/")
	if err != nil {
		return err
	}
	defer root.Close()
	top := &original{Entry: changes.Entry{Kind: changes.Directory}, Children: before.Root}
	r := rebaser{view: v, staged: upper, ignored: ignore.New(root, changes.User()), known: map[string]*original{}}
	r.index(".", top)
	// A directory sorts before what is in it.
	for _, o := range slices.SortedFunc(slices.Values(originals), func(a, b Original) int { return cmp.Compare(a.Path, b.Path) }) {
		if err := r.rebase(string(o.Path), o.Entry); err != nil {
			return err
		}
	}
	return s.save(baselineFile, baseline{current, top.Children})
}

type rebaser struct {
	*view
	staged  *os.Root
	ignored *ignore.Matcher
	// known has the baseline's entries by their paths.
	known map[string]*original
}

func (r rebaser) index(name string, o *original) {
	r.known[name] = o
	for _, child := range o.Children {
		r.index(path.Join(name, string(child.Name)), child)
	}
}

// forget takes what is below a directory out of the baseline.
func (r rebaser) forget(name string, o *original) {
	for _, child := range o.Children {
		below := path.Join(name, string(child.Name))
		r.forget(below, child)
		delete(r.known, below)
	}
	o.Children = nil
}

func (r rebaser) rebase(name string, was changes.Entry) error {
	parent, entry := r.known[path.Dir(name)], r.known[name]
	if parent == nil || parent.Kind != changes.Directory || entry != nil && entry.Kind == sealedOff || slices.ContainsFunc(strings.Split(name, "/"), isDotGit) {
		return nil
	}
	here, err := changes.LookWithDigest(r.lower, name)
	if err != nil {
		return unlessUnreachable(err)
	}
	left, err := changes.LookWithDigest(r.upper, name)
	if err != nil {
		return unlessUnreachable(err)
	}
	switch {
	case was.Kind != changes.Directory && was.Kind != changes.Absent && was.Alike(left) && was.Digest == left.Digest:
		return r.staged.Remove(name) // The unit only touched it.
	case was.Kind == changes.Absent && here.Kind == changes.Regular && r.ignored.Ignored(r.lower.Path(name)):
		return nil // It was not sent, and the unit has built it anew.
	case was.Kind == changes.Absent && here.Kind == changes.Directory && left.Kind == changes.Directory:
		was, err = here, r.staged.Chmod(name, os.FileMode(here.Mode))
	case checkedOutAlike(was, here):
		if left.Kind == was.Kind && left.Mode == was.Mode && left.Mode != here.Mode {
			err = r.staged.Chmod(name, os.FileMode(here.Mode))
		}
		was = here
	}
	if entry == nil {
		entry = &original{Name: safefs.Name(path.Base(name))}
		parent.Children, r.known[name] = append(parent.Children, entry), entry
	}
	entry.Entry = was
	if was.Kind != changes.Directory || left.Kind != changes.Directory {
		r.forget(name, entry) // What the unit removed with it has an original of its own.
	}
	return err
}

// checkedOutAlike allows for another umask.
func checkedOutAlike(a, b changes.Entry) bool {
	return a.Kind == b.Kind && a.Digest == b.Digest && a.Target == b.Target && a.Mode&0o100 == b.Mode&0o100
}
