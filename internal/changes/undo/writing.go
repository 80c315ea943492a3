package undo

import (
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
	// path is "" once the file has lost that name. It is reached by handle, if there is one.
	path   string
	handle *os.File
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
		if earlier := r.writing[file.ID()]; earlier != nil {
			r.unwatch(earlier)
		}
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

// grasp takes a handle of a file that is still watched, and to which its path may soon not lead.
func (r *Recorder) grasp(w *writing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writing[w.last.ID()] != w || w.handle != nil {
		return
	}
	if fd, err := safefs.Open(unix.AT_FDCWD, w.path, unix.O_PATH); err == nil {
		w.handle = os.NewFile(uintptr(fd), w.path)
	}
}

// lose is for a file that has lost the name by which it was watched.
func (r *Recorder) lose(rec *record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch w := r.writing[rec.Before.ID()]; {
	case w == nil || w.path != rec.Path && w.path != "":
	case rec.Before.Links > 1 && w.handle != nil:
		w.path = ""
	default:
		r.facts.set(rec.Before, w.changed)
		r.unwatch(w)
	}
}

func (r *Recorder) unwatch(w *writing) {
	delete(r.writing, w.last.ID())
	w.handle.Close()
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
			r.grasp(w)
		}
	}
}

// lookAlone looks at a file while no change of its name is under way.
func (r *Recorder) lookAlone(w *writing) {
	r.mu.Lock()
	path, file := w.path, w.last
	r.mu.Unlock()
	if path == "" {
		r.gate.Lock() // Its other names are not known.
		defer r.gate.Unlock()
	} else {
		defer r.hold(filepath.Base(path))()
	}
	if r.watchOf(file, path) == w {
		r.look(w, false, false)
	}
}

// look notes what has become of a watched file. Ending says that the step ends, and final that nothing writes any more.
func (r *Recorder) look(w *writing, ending, final bool) {
	s, now := r.seeWatched(w), time.Now()
	defer s.close()
	r.mu.Lock()
	id := w.last.ID()
	if r.writing[id] != w {
		r.mu.Unlock()
		return
	} else if s.ID() != id {
		r.unwatch(w) // The host has replaced it.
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
		r.unwatch(w)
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
		r.log.add(&record{Op: opWrite, Flags: isOwn, Serial: r.serial, Time: now.UnixNano(), Path: w.path, Before: w.last, Command: r.command(w.argv)})
		r.log.add(&record{Op: opMade, Serial: r.serial})
		w.recorded, w.changed = true, fact{known: true, own: true, step: r.step.number}
	}
	r.step.changed = now
}
