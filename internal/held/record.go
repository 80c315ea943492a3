package held

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const (
	maxContent = 4 << 20 // no rules are read from a larger file
	maxEarlier = 16
)

// Version is what a file held at some time. One that could not be read counts as absent.
type Version struct {
	Exists  bool   `json:"exists"`
	Content []byte `json:"content,omitempty"`
}

func (v Version) equal(other Version) bool {
	return v.Exists == other.Exists && bytes.Equal(v.Content, other.Content)
}

// Read returns a file as it is now. It follows links.
func Read(path string) Version {
	content, err := safefs.ReadFile(path, maxContent)
	return Version{err == nil, content}
}

// Earlier is a version that a unit replaced.
type Earlier struct {
	Version
	Until time.Time `json:"until"`
}

// Record is the history of a file since the user last had it as they wanted.
type Record struct {
	entry
	Before []Earlier `json:"before"` // the oldest first
	// After is what Unit, the last to change the file, left.
	After Version `json:"after"`
	Unit  string  `json:"unit"`
	// Writers are the units that may still be writing, so that After is not known.
	Writers []string `json:"writers,omitempty"`
	// Stamp and Head tell the file, and the HEAD of its work tree, from any that the host writes later.
	Stamp string `json:"stamp"`
	Head  string `json:"head"`

	now Version
}

func stamp(path string) string {
	var info syscall.Stat_t
	if syscall.Stat(path, &info) != nil {
		return ""
	}
	return fmt.Sprint(info.Ino, info.Mtim.Nano())
}

// headOf returns the HEAD of the work tree that holds a path, or "".
func headOf(path string) string {
	for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
		if repo, err := gitdir.Find(dir); err == nil {
			return filepath.Join(repo.Dir, "HEAD")
		}
	}
	return ""
}

func (s Store) running(unit string) bool {
	return state.Unit{Dir: s.state.Path("units", unit)}.Running()
}

// current returns the record of a path, if one still counts. The caller has the lock.
func (s Store) current(path string) (*Record, error) {
	r, err := load[Record](s, filesDir, nameOf(path))
	if r == nil {
		return nil, err
	}
	return s.review(r)
}

// review brings a record up to date with the file, and removes it if the user has taken the file
// in hand: by putting an earlier version back, or by a checkout of their own.
func (s Store) review(r *Record) (*Record, error) {
	path := string(r.Path)
	r.now = Read(path)
	if len(r.Writers) > 0 {
		r.After = r.now
		if slices.ContainsFunc(r.Writers, s.running) {
			return r, nil
		}
		r.Writers = nil // Their supervisors were killed.
		return r, s.settle(r)
	}
	if stamp(path) == r.Stamp {
		return r, nil
	}
	restored := !r.now.equal(r.After) && slices.ContainsFunc(r.Before, func(e Earlier) bool { return e.equal(r.now) })
	if restored || r.Head != "" && stamp(headOf(path)) != r.Head {
		return nil, s.remove(filesDir, path)
	}
	return r, nil
}

// settle takes the file as it is for what the unit left.
func (s Store) settle(r *Record) error {
	path := string(r.Path)
	r.Stamp, r.Head = stamp(path), stamp(headOf(path))
	r.After = Read(path)
	return save(s, filesDir, r)
}

// begin keeps a file's version before a unit changes it.
func (s Store) begin(unit, path string) (*Record, error) {
	r, err := s.current(path)
	if err != nil {
		return nil, err
	}
	now := Earlier{Read(path), time.Now()}
	switch {
	case r == nil:
		r = &Record{entry: entryFor(path), Before: []Earlier{now}}
	case slices.Contains(r.Writers, unit):
		return r, nil
	case now.equal(r.After) && (r.Unit == unit || !now.Exists):
		// No run has had this version's rules.
	case !slices.ContainsFunc(r.Before, func(e Earlier) bool { return e.equal(now.Version) }):
		r.Before = append(r.Before, now)
	}
	if len(r.Before) > maxEarlier {
		r.Before = slices.Delete(r.Before, 1, 2) // The user's own stays.
	}
	r.Unit, r.Writers = unit, append(r.Writers, unit)
	return r, save(s, filesDir, r)
}

// Change has do make a unit's change to some files, once their versions are kept.
func (s Store) Change(unit string, paths []string, do func() error) error {
	return s.locked(func() error {
		var records []*Record
		for _, path := range paths {
			r, err := s.begin(unit, path)
			if err != nil {
				return err
			}
			records = append(records, r)
		}
		err := do()
		for _, r := range records {
			_ = s.end(unit, r) // The record stays open, and so holds no less.
		}
		return err
	})
}

func (s Store) end(unit string, r *Record) error {
	r.Writers = slices.DeleteFunc(r.Writers, func(writer string) bool { return writer == unit })
	return s.settle(r)
}

// Begin is for files that a unit may write at any time until End.
func (s Store) Begin(unit string, paths []string) error {
	return s.locked(func() error {
		for _, path := range paths {
			if _, err := s.begin(unit, path); err != nil {
				return err
			}
		}
		return nil
	})
}

// Appeared is for a file that a unit may have made unseen.
func (s Store) Appeared(unit, path string) error {
	return s.locked(func() error {
		r, err := s.current(path)
		if r != nil && r.now.equal(r.After) || err != nil {
			return err
		} else if r == nil {
			r = &Record{entry: entryFor(path), Before: []Earlier{{Until: time.Now()}}}
		}
		r.Unit = unit
		return s.settle(r)
	})
}

// End is for when a unit is dead. It forgets the files that are as they were.
func (s Store) End(unit string, paths []string) error {
	return s.locked(func() (err error) {
		for _, path := range paths {
			r, loadErr := load[Record](s, filesDir, nameOf(path))
			if r != nil && slices.Contains(r.Writers, unit) {
				err = errors.Join(err, s.end(unit, r))
			}
			if r != nil && s.isSpent(r) {
				err = errors.Join(err, s.remove(filesDir, path))
			}
			err = errors.Join(err, loadErr)
		}
		return err
	})
}

func (s Store) isSpent(r *Record) bool {
	if len(r.Writers) > 0 || slices.ContainsFunc(r.Before, func(e Earlier) bool { return !e.equal(r.After) }) {
		return false
	}
	// In a worktree, the record is what tells the file from one that the host wrote.
	w, err := s.WorktreeOf(filepath.Dir(string(r.Path)))
	return w == nil && err == nil || !r.After.Exists
}

// Switch has do write the HEAD of a work tree for a unit, which must not pass for the user's checkout.
// whole says that the write is over when do returns.
func (s Store) Switch(head string, whole bool, do func() error) error {
	if names, err := s.list(filesDir); len(names) == 0 && err == nil {
		return do()
	}
	return s.locked(func() error {
		records, err := s.records(func(path string) bool { return headOf(path) == head })
		for _, r := range records {
			r.Head = ""
			err = errors.Join(err, save(s, filesDir, r))
		}
		if err != nil {
			return err
		}
		err = do()
		if !whole {
			return err
		}
		for _, r := range records {
			r.Head = stamp(head)
			_ = save(s, filesDir, r) // With no Head, it holds no less.
		}
		return err
	})
}
