// Package repos keeps track of the repositories that a unit can see: where they
// are, and which of them the unit made. All its paths are the unit's.
//
// It goes by names and by what lies beside them, so it also knows the
// repositories that the host or the unit makes during a run.
package repos

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Tracker serves one unit. It is safe for concurrent use.
type Tracker struct {
	files fileop.Files
	began time.Time
	// Steady is held from the making, moving or removal of a repository until the tracker has
	// been told. Whoever revises the plan holds it throughout, or could take one for the host's.
	Steady sync.Mutex

	mu sync.RWMutex
	// made holds git directories and .git files; clones, the work trees that were new when they got one.
	made, clones map[string]safefs.ID
	// locks holds the unit's config.lock files. They are kept open, so that no file of the host gets their number.
	locks map[string]int
}

// New begins to track, before the unit starts.
func New(files fileop.Files) *Tracker {
	return &Tracker{files: files, began: time.Now(), made: map[string]safefs.ID{}, clones: map[string]safefs.ID{}, locks: map[string]int{}}
}

// Close releases the tracker.
func (t *Tracker) Close() {
	for _, fd := range t.locks {
		unix.Close(fd)
	}
}

// stillThere says whether the host has left alone what the unit made at a path.
func (t *Tracker) stillThere(known map[string]safefs.ID, path string) bool {
	id, ok := known[path]
	if !ok {
		return false
	}
	info, err := t.files.Stat(fileop.At(path))
	return err == nil && info.ID == id
}

// AreUsers says whether the repositories in a directory are the user's own
// work. Those among packages and in caches come and go with them.
func AreUsers(plan *mounts.Plan, dir string) bool {
	rel, inside := safefs.Rel(plan.Workspace(), dir)
	for name := range strings.SplitSeq(rel, "/") {
		if rules.Is(name, ".git") {
			break
		}
		if pattern.Skipped(name) {
			return false
		}
	}
	return inside && plan.GuardsGit()
}

// Owns says whether the unit may do more with a git directory than with the user's: set it up, and remove it.
func (t *Tracker) Owns(plan *mounts.Plan, dir string) bool {
	if plan.HasRepo(dir) {
		return false
	}
	if !AreUsers(plan, dir) && !InPlan(plan, dir) {
		return true
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if t.stillThere(t.made, dir) {
			return true
		}
	}
	return false
}

// UnitMade says whether a path of the host lies in a repository or a clone of the unit's.
func (t *Tracker) UnitMade(plan *mounts.Plan, host string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, known := range []map[string]safefs.ID{t.made, t.clones} {
		for path := range known {
			made, _ := plan.At(path).Host()
			if safefs.Within(made, host) && t.stillThere(known, path) {
				return true
			}
		}
	}
	return false
}

// At is Plan.At, less the patterns that do not apply in the unit's clones.
func (t *Tracker) At(plan *mounts.Plan, path string) mounts.Place {
	t.mu.RLock()
	defer t.mu.RUnlock()
	at, walked := plan.At("/"), ""
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if t.stillThere(t.clones, walked) {
			at = at.InClone()
		}
		at = at.Step(name)
		walked += "/" + name
	}
	return at
}

// IsClone says whether a directory is a work tree that the unit made.
func (t *Tracker) IsClone(dir string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	_, ok := t.clones[dir]
	return ok
}

// InWholeClone says whether a path lies in a clone that has a git directory of its own.
func (t *Tracker) InWholeClone(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if !t.IsClone(path) {
			continue
		}
		if info, _ := t.files.Stat(fileop.At(path + "/.git")); info.Type == unix.DT_DIR {
			return true
		}
	}
	return false
}

// IsNew says whether a file was made during the run.
func (t *Tracker) IsNew(info safefs.Info) bool { return info.Born >= t.began.UnixNano() }

// AddRepo marks a git directory or a .git file as the unit's.
func (t *Tracker) AddRepo(path string) { t.add(t.made, path) }

// AddClone marks a work tree as the unit's.
func (t *Tracker) AddClone(dir string) { t.add(t.clones, dir) }

func (t *Tracker) add(known map[string]safefs.ID, path string) {
	info, err := t.files.Stat(fileop.At(path))
	if err != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	known[path] = info.ID
}

// AddLock marks a config.lock, which the unit has just made and has open as fd, as its own.
func (t *Tracker) AddLock(path string, fd int) error {
	held, err := safefs.Reopen(fd, unix.O_PATH)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropLock(path)
	t.locks[path] = held
	return nil
}

func (t *Tracker) dropLock(path string) {
	if fd, ok := t.locks[path]; ok {
		unix.Close(fd)
		delete(t.locks, path)
	}
}

// OwnsLock says whether the file at a path is a config.lock that the unit made.
func (t *Tracker) OwnsLock(path string, file safefs.ID) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	fd, ok := t.locks[path]
	if !ok {
		return false
	}
	held, err := safefs.StatEntry(fd, "")
	return err == nil && held.ID == file
}

// Follow takes in a removal or a rename that the unit has made.
func (t *Tracker) Follow(c *fileop.Change) {
	gone := c.Gone()
	if gone == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropLock(gone.Path)
	for _, known := range []map[string]safefs.ID{t.made, t.clones} {
		if c.Op == fileop.Remove {
			delete(known, gone.Path)
		} else if gone.Type == unix.DT_DIR {
			move(known, gone.Path, c.Path)
		}
	}
}

func move(known map[string]safefs.ID, from, to string) {
	for _, path := range slices.Collect(maps.Keys(known)) {
		if rel, ok := safefs.Rel(from, path); ok {
			id := known[path]
			delete(known, path)
			known[safefs.Join(to, rel)] = id
		}
	}
}
