package undo

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// Store is what undo keeps of one unit.
type Store struct {
	store
	// Until is when its age is up.
	Until time.Time
}

// Find returns a unit's store, or nil if it has none that this release can read.
func Find(unit state.Unit) *Store {
	s, err := openStore(unit)
	if err != nil {
		return nil
	}
	sign, _ := s.lastSign() // Without a log, its age is up.
	return &Store{*s, sign.Add(s.Age)}
}

// HasDestroyed says whether it has work that the unit destroyed, and that git cannot bring back.
func (s *Store) HasDestroyed() bool { return s.Destroyed && !s.Restored }

// Used is the room that deleting the store would free.
func (s *Store) Used() (size int64) {
	_, _ = safefs.Walk(s.path(), func(fd int, _ string, entry safefs.Entry) bool { // It is only shown.
		if e, _ := changes.LookAt(fd, entry.Name); e.Links == 1 || entry.Type == unix.DT_DIR {
			size += e.Used
		}
		return true
	})
	return size
}

// Delete is for a unit that has ended.
func (s *Store) Delete() error {
	turn, err := changes.Turn(s.stateDir())
	if err != nil {
		return err
	}
	defer turn.Close()
	// The disk may be full, and the log without its files must not pass for whole.
	if err := state.Remove(s.path(logFile), s.path(keptDir), s.path(replacedDir), s.path(redactedDir), s.path(screeningFile)); err != nil {
		return err
	}
	s.Pruned = time.Now().UTC()
	return s.save()
}

// tidyFile is in the state directory. Its time is that of the last tidying.
const tidyFile = "undo.tidied"

// Tidy deletes the stores whose age is up, and holds the own versions of all ended
// units together to one store's size. It does nothing if that was done lately.
func (r *Recorder) Tidy() error {
	if r == nil || r.log == nil {
		return nil
	}
	mark := filepath.Join(r.stateDir(), tidyFile)
	if info, err := os.Stat(mark); err == nil && time.Since(info.ModTime()) < time.Hour && r.Spare < r.Size/16 {
		return nil
	}
	if err := os.WriteFile(mark, nil, 0o600); err != nil {
		return err
	}
	units, _ := state.Dir(r.stateDir()).Units() // Others report a damaged record.
	var failures []error
	left := r.Size - r.Spare
	for _, unit := range slices.Backward(units) {
		s := Find(unit)
		switch {
		case s == nil || unit.Running():
		case time.Now().After(s.Until):
			failures = append(failures, s.Delete())
		case s.Spare > left:
			failures = append(failures, s.dropOwn(s.Spare-max(left, 0)))
			left = 0
		default:
			left -= s.Spare
		}
	}
	return errors.Join(failures...)
}

func (s *store) dropOwn(size int64) error {
	dir, err := safefs.OpenDir(s.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	if size == s.Spare {
		size = math.MaxInt64
	}
	s.Spare = max(s.Spare-max(s.thin(dir, size, &[classes]int64{}), min(size, s.Spare)), 0)
	return s.save()
}
