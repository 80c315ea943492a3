package undo

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// The broker sees a file opened, and none of the writes. So the recorder looks at it until
// nobody has it open, and notes what it looks like then. Any later change is the host's.

// A step reads this many files for a digest, each of up to this size.
const (
	maxDigests  = 300
	maxDigested = 1 << 20
)

// writing is a file that the unit may still write to. Its fields are guarded by the recorder's mu.
type writing struct {
	path string
	// opened is the file when this step's record of it was written, and last when it was last looked at.
	opened, last changes.Entry
	// recorded says that this step has such a record.
	recorded bool
	// changed is what is known of it if it has changed since it was opened, and same if it has not.
	changed, same fact
	argv          string
	// moved is when it was last seen to change, and next when to look again.
	moved, next time.Time
}

// watch has a file looked at, whose record has been written.
func (r *Recorder) watch(rec *record, file changes.Entry, changed, same fact) {
	if rec.Path != "" {
		now := time.Unix(0, rec.Time)
		r.writing[file.ID()] = &writing{path: rec.Path, opened: file, last: file, recorded: true, changed: changed, same: same, argv: rec.argv, moved: now}
	}
}

func (r *Recorder) watched(wanted func(*writing) bool) (found []*writing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.writing {
		if wanted(w) {
			found = append(found, w)
		}
	}
	return found
}

// follow keeps the paths of watched files true across a rename or a link.
func (r *Recorder) follow(rec *record) {
	exchange := rec.has(isExchange)
	if rec.Moved.Kind != changes.Directory && rec.Before.Kind != changes.Directory {
		if w := r.writing[rec.Moved.ID()]; w != nil {
			w.path = rec.Path
		}
		if w := r.writing[rec.Before.ID()]; w != nil && exchange {
			w.path = rec.From
		}
		return
	}
	for _, w := range r.writing {
		if rel, ok := safefs.Rel(rec.From, w.path); ok {
			w.path = safefs.Join(rec.Path, rel)
		} else if rel, ok := safefs.Rel(rec.Path, w.path); ok && exchange {
			w.path = safefs.Join(rec.From, rel)
		}
	}
}

// lose is for a file that has lost the name by which it was watched. If it
// lives on under another, which may not be known, it is watched in the store.
func (r *Recorder) lose(rec *record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch w := r.writing[rec.Before.ID()]; {
	case w == nil || w.path != rec.Path:
	case rec.Before.Links > 1 && rec.has(isKept):
		w.path = r.path(keptName(rec.Serial))
	default:
		delete(r.writing, rec.Before.ID())
		r.facts.set(rec.Before, w.changed)
	}
}

// rewatch is for a file whose mode or times a recorded change has set.
func (r *Recorder) rewatch(file changes.Entry) {
	w := r.writing[file.ID()]
	if w == nil {
		return
	}
	w.last = file
	if !w.recorded {
		w.opened = file
	}
}

// watchOf returns the watch on a file, if that goes by this path.
func (r *Recorder) watchOf(file changes.Entry, path string) *writing {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.writing[file.ID()]; w != nil && w.path == path {
		return w
	}
	return nil
}

// lookAhead looks at the watched files that are harder to look at after a change.
func (r *Recorder) lookAhead(rec *record, c *fileop.Change) {
	var due []*writing
	switch {
	case rec.Op == opAlter && rec.Before.Kind == changes.Directory && c.Mode&0o100 == 0 && !strings.Contains(c.Syscall, "utime") && !strings.Contains(c.Syscall, "chown"):
		// It may be closed from here on.
		due = r.watched(func(w *writing) bool { return safefs.Within(rec.Path, w.path) })
	case rec.Op == opRename && isIndex(rec.From) && rec.Moved.Size <= maxDigested:
		// If the supervisor is killed, the host's next "git status" leaves nothing to look at.
		due = append(due, r.watchOf(rec.Moved, rec.From))
	case rec.destroys() && rec.Before.Links > 1:
		due = append(due, r.watchOf(rec.Before, rec.Path))
	}
	for _, w := range due {
		if w != nil {
			r.look(w, false, false)
		}
	}
}

// lookAlone looks at a file while no change of its name is under way.
func (r *Recorder) lookAlone(w *writing) {
	r.mu.Lock()
	path := w.path
	r.mu.Unlock()
	defer r.hold(filepath.Base(path))()
	if w.path == path { // It only changes while the gate is held alone.
		r.look(w, false, false)
	}
}

// sight is what a look at a file has found.
type sight struct {
	changes.Entry
	// fd is -1 if it cannot be read.
	fd int
	// open says that someone may still write to it, and unsure that the kernel would not say.
	open, unsure bool
}

func (s sight) close() { unix.Close(s.fd) }

// read calls f with the file, which most looks can do without.
func (s sight) read(f func(*os.File) error) error {
	fd, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "")
	defer file.Close()
	return f(file)
}

// digest is "" if the file cannot be read.
func (s sight) digest(path string) (sum string) {
	_ = s.read(func(file *os.File) (err error) {
		sum, err = digest(file, path)
		return err
	})
	return sum
}

func see(path string) (s sight) {
	fd, err := safefs.Open(unix.AT_FDCWD, path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		s.Entry, _ = changes.LookAt(unix.AT_FDCWD, path) // It may be gone.
		s.fd, s.unsure = -1, true
		return s
	}
	s.fd = fd
	err = safefs.Writers(fd)
	s.open = errors.Is(err, unix.EAGAIN)
	s.unsure = err != nil && !s.open
	s.Entry, _ = changes.LookAt(fd, "")
	return s
}

// look notes what has become of a watched file. Ending says that the step ends, and final that nothing writes any more.
func (r *Recorder) look(w *writing, ending, final bool) {
	s, now := see(w.path), time.Now()
	defer s.close()
	r.mu.Lock()
	id := w.last.ID()
	if r.writing[id] != w {
		r.mu.Unlock()
		return
	} else if s.ID() != id {
		delete(r.writing, id) // The host has replaced it.
		r.mu.Unlock()
		return
	}
	if s.Size != w.last.Size || s.Modified != w.last.Modified || s.Mode != w.last.Mode {
		r.noteWrite(w, now)
	}
	w.last, w.next = s.Entry, now.Add(min(now.Sub(w.moved), pause/4))
	open := !final && (s.open || s.unsure && now.Sub(w.moved) < pause)
	if open && (!ending || !w.recorded) {
		r.mu.Unlock()
		return
	}
	digests := !open && r.mayDigest(w.path, s.Size)
	known := w.changed
	if s.Untouched(w.opened) {
		known = w.same
	}
	r.mu.Unlock()

	rec := record{Op: opLook, After: s.Entry}
	if digests {
		rec.After.Digest = s.digest(w.path)
	}
	if open {
		rec.Flags = isOpen
		// Its next write will not be seen coming.
		known.copied = known.copied || s.Size <= maxRecopied && r.snapshot(&rec, s, w.path)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.add(&rec)
	r.facts.set(s.Entry, known)
	w.recorded, w.opened, w.same = false, s.Entry, known
	if !open {
		delete(r.writing, id)
	}
}

func (r *Recorder) mayDigest(path string, size int64) bool {
	if !isIndex(path) && (r.step.digests >= maxDigests || size > maxDigested) {
		return false
	}
	r.step.digests++
	return true
}

// digestArrival is for a file that comes whole, as from the store. It returns "" if it cannot afford one.
func (r *Recorder) digestArrival(path string, size int64) string {
	r.mu.Lock()
	may := r.mayDigest(path, size)
	r.mu.Unlock()
	if !may {
		return ""
	}
	s := see(path)
	defer s.close()
	return s.digest(path)
}

// noteWrite is for a watched file that has changed. A step that has no record of that gets one.
func (r *Recorder) noteWrite(w *writing, now time.Time) {
	w.moved = now
	if !w.recorded {
		r.begin(now)
		r.serial++
		rec := record{Op: opWrite, Flags: isOwn, Serial: r.serial, Time: now.UnixNano(), Path: w.path, Before: w.last, Command: r.command(w.argv)}
		if safefs.Within(r.path(), w.path) {
			rec.Path = ""
		}
		r.log.add(&rec)
		r.log.add(&record{Op: opMade, Serial: r.serial})
		w.recorded, w.changed = true, fact{known: true, own: true, step: r.step.number}
	}
	r.step.changed = now
}
