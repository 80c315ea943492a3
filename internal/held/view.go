package held

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/safefs"
)

// History is what a store knows of the files that one policy is made from. It learns which
// those are from the views that are read. It is not safe for concurrent use.
type History struct {
	store Store
	// Worktree is the derived one that the run is in, or nil.
	Worktree *Worktree
	names    []string
	// records has nil for a path that was asked about and has none.
	records map[string]*Record
	err     error
}

// Open begins a history for a run in dir.
func (s Store) Open(dir string) (h *History, err error) {
	h = &History{store: s, records: map[string]*Record{}}
	if s.state == "" {
		return h, nil
	}
	if h.Worktree, err = s.WorktreeOf(dir); err != nil {
		return nil, err
	}
	h.names, err = s.list(filesDir)
	return h, err
}

// Raced says whether a unit has begun to change some file since the last look. If so, read the views again.
func (h *History) Raced() bool {
	if h.store.state == "" {
		return false
	}
	names, err := h.store.list(filesDir)
	h.err = cmp.Or(h.err, err)
	raced := slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(h.names, name) })
	if raced {
		h.names = names
		clear(h.records)
	}
	return raced
}

// Err is the first failure to read the store.
func (h *History) Err() error { return h.err }

func (h *History) record(path string) *Record {
	r, asked := h.records[path]
	if asked || len(h.names) == 0 {
		return r
	}
	// A unit may have changed it by the name that its links lead to.
	for _, name := range []string{path, safefs.Trace(path).Path} {
		if r == nil && slices.Contains(h.names, nameOf(name)) {
			err := h.store.locked(func() (err error) {
				r, err = h.store.current(name)
				return err
			})
			h.err = cmp.Or(h.err, err)
		}
	}
	h.records[path] = r
	return r
}

// Changed returns the records of the files that were read so far, by path.
func (h *History) Changed() (records []*Record) {
	for _, path := range slices.Sorted(maps.Keys(h.records)) {
		if r := h.records[path]; r != nil {
			records = append(records, r)
		}
	}
	return records
}

// View is the files at one moment. A nil View is the disk.
type View struct {
	history *History
	pick    func(*Record) Version
	// Derived says that a worktree's files are those of the work tree that it came from.
	Derived bool
}

// Now is the files as they are.
func (h *History) Now() *View {
	return &View{history: h, pick: func(r *Record) Version { return r.now }}
}

// Left is the files as units left them, without the user's edits since.
func (h *History) Left() *View {
	return &View{history: h, pick: func(r *Record) Version { return r.After }}
}

// Earlier yields the files as they were before each change by a unit, and then, for a
// derived worktree, as they are and were where it came from.
func (h *History) Earlier(yield func(*View) bool) {
	for _, derived := range []bool{false, true} {
		if derived && (h.Worktree == nil || h.Worktree.Accepted || !yield(&View{h, h.Left().pick, true})) {
			return
		}
		// Reading one view may bring more records to light.
		for at := h.next(time.Time{}); !at.IsZero(); at = h.next(at) {
			if !yield(&View{h, func(r *Record) Version { return r.at(at) }, derived}) {
				return
			}
		}
	}
}

// next returns the first change after a time, or zero.
func (h *History) next(after time.Time) (first time.Time) {
	for _, r := range h.Changed() {
		for _, e := range r.Before {
			if e.Until.After(after) && (first.IsZero() || e.Until.Before(first)) {
				first = e.Until
			}
		}
	}
	return first
}

func (r *Record) at(t time.Time) Version {
	for _, e := range r.Before {
		if !e.Until.Before(t) {
			return e.Version
		}
	}
	return r.After
}

// Origin returns the place in another work tree whose rules a path of a derived worktree has.
func (v *View) Origin(path string) (string, bool) {
	if v == nil {
		return "", false
	}
	return v.history.Worktree.Origin(path)
}

// IsUsers says whether the user has chosen what stands at a path of a derived worktree.
func (v *View) IsUsers(path string) bool {
	return v.history.record(path) == nil && v.history.Worktree.writtenSince(path)
}

// File returns a file's version in this view. If it returns false, read the disk.
func (v *View) File(path string) (Version, bool) {
	if v == nil {
		return Version{}, false
	}
	origin, inside := v.Origin(path)
	derived := v.Derived && inside && !v.IsUsers(path)
	if derived {
		path = origin
	}
	if r := v.history.record(path); r != nil {
		return v.pick(r), true
	} else if derived {
		return Read(path), true
	}
	return Version{}, false
}

// Files lists the files in a directory that this view may have and the disk may lack.
func (v *View) Files(dir string) (paths []string) {
	if v == nil || len(v.history.names) == 0 {
		return nil
	}
	prefix := digest(dir)
	for _, name := range v.history.names {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		r, err := load[Record](v.history.store, filesDir, name)
		v.history.err = cmp.Or(v.history.err, err)
		if r != nil && filepath.Dir(string(r.Path)) == dir {
			paths = append(paths, string(r.Path))
		}
	}
	return paths
}
