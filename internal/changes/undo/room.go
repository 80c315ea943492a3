package undo

import (
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
)

// room keeps a store within its size. The unit's own versions give way. The user's files
// never do: those that are kept by a link take no new room, and a copy that does not fit is refused.
type room struct {
	mu sync.Mutex
	// own is what the unit's own versions take, and copies what the copies of other files do.
	own, copies int64
	// passed is how far in the log each class has been dropped.
	passed [classes]int64
	// large holds the large files that have been copied once.
	large map[safefs.ID]bool
}

// The classes of the unit's own versions, in the order in which they go. Within one, the oldest goes first.
const (
	ignoredClass = iota
	largeClass
	smallClass
	gitClass
	classes
)

const (
	// Below this size a file counts as small, and at least this much is counted for any.
	smallFile = 1 << 20
	block     = 4096
	// The unit's own versions leave this much of the disk free, or a twentieth of a small one.
	headroom = 1 << 30
)

func (m *room) hasCopied(id safefs.ID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.large[id]
}

func (m *room) noteCopied(file changes.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.large == nil {
		m.large = map[safefs.ID]bool{}
	}
	if file.Size > maxRecopied {
		m.large[file.ID()] = true
	}
}

// admit makes room for a version of the unit's own, if that is worth it.
func (m *room) admit(r *Recorder, size int64) bool {
	size = max(size, block)
	if size > r.Size/4 {
		return false
	}
	// A unit that deletes its own files to free the disk must get what it wants.
	var disk unix.Statfs_t
	if unix.Fstatfs(r.dir.Fd(), &disk) == nil && disk.Blocks > 0 {
		if lack := min(headroom, int64(disk.Blocks)*disk.Bsize/20) - int64(disk.Bavail)*disk.Bsize; lack > 0 {
			m.free(r, m.owned()-lack)
			return false
		}
	}
	return m.take(r, &m.own, size)
}

// claim makes room for a copy that must be made. An undo is not held to the size.
func (m *room) claim(r *Recorder, size int64) bool {
	return r.undoing != 0 || m.take(r, &m.copies, size)
}

func (m *room) take(r *Recorder, account *int64, size int64) bool {
	m.mu.Lock()
	left := r.Size - m.copies - size
	over := m.own > left
	m.mu.Unlock()
	if left < 0 {
		return false
	} else if over {
		m.free(r, left-r.Size/8) // With some to spare, so that the log is not read for each file.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	*account += size
	return true
}

func (m *room) owned() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.own
}

// check gives back the room of an admitted version that was not kept after all.
func (m *room) check(r *Recorder, rec *record) {
	if kept, _ := changes.LookAt(r.dir.Fd(), keptName(rec.Serial)); kept.Kind == changes.Absent {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.own -= max(rec.Before.Used, rec.After.Used, block)
	}
}

// drop deletes the file of a change that was not made.
func (m *room) drop(r *Recorder, rec *record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept := remove(r.dir, rec)
	switch {
	case kept.Kind == changes.Absent || r.undoing != 0:
	case rec.has(isOwn):
		m.own -= max(rec.Before.Used, block)
	case kept.ID() != rec.Before.ID():
		m.copies -= rec.Before.Used
	}
}

// remove deletes a record's file, and says what that was.
func remove(store *safefs.Dir, rec *record) changes.Entry {
	kept, _ := changes.LookAt(store.Fd(), keptName(rec.Serial)) // There may be none.
	if kept.Kind == changes.Absent || unix.Unlinkat(store.Fd(), keptName(rec.Serial), 0) != nil {
		return changes.Entry{}
	}
	return kept
}

// free drops the unit's own versions until they take no more than limit, and says whether it dropped any.
func (m *room) free(r *Recorder, limit int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.dir == nil || m.own <= max(limit, 0) {
		return false
	}
	had := m.own
	m.own -= r.thin(r.dir, m.own-max(limit, 0), &m.passed)
	return m.own < had
}

// thin drops own versions of a given size, or all that there are, and returns the size of those.
func (s *store) thin(dir *safefs.Dir, size int64, passed *[classes]int64) (freed int64) {
	root, err := safefs.OpenDir("/")
	if err != nil {
		return 0
	}
	defer root.Close()
	ignored := ignore.New(root, changes.User())
	ignored.Roots = []string{string(s.Workspace)}
	for class := range classes {
		// A log that cannot be read frees nothing.
		passed[class], _ = s.read(passed[class], func(rec *record) error {
			if freed >= size {
				return errEnough
			}
			if rec.has(isKept) && rec.has(isOwn) && classOf(rec, ignored) == class {
				if kept := remove(dir, rec); kept.Kind != changes.Absent {
					freed += max(kept.Used, block)
				}
			}
			return nil
		})
	}
	return freed
}

func classOf(rec *record, ignored *ignore.Matcher) int {
	switch {
	case rec.Git > 0:
		return gitClass
	case rec.Path == "" || ignored.Ignored(rec.Path):
		return ignoredClass
	case max(rec.Before.Size, rec.After.Size) > smallFile:
		return largeClass
	}
	return smallClass
}
