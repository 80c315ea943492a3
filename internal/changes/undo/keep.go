package undo

import (
	"errors"
	"fmt"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// maxRecopied is the size past which a file that is written in place, as a log or a database is, is copied only once.
const maxRecopied = 8 << 20

// maxLinked bounds the files that are remembered to have had only one name.
const maxLinked = 1000

// tooLarge is the error for a file that does not fit in the store, whose size it holds.
type tooLarge int64

func (size tooLarge) Error() string {
	return "the store's " + text.Bytes(int64(size)) + " have no room for it"
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func refusal(cause error) error {
	const off = "or give up undo with --no-undo (undo.disabled)"
	why := fmt.Sprintf("undo cannot keep what this would destroy: %v; mend that, %s", safefs.Cause(cause), off)
	if _, large := errors.AsType[tooLarge](cause); large {
		why = fmt.Sprintf("this file is too large for undo to copy: %v; raise --undo-size (undo.size), %s", cause, off)
	} else if isFull(cause) {
		why = "undo cannot keep what this would destroy, since the disk of the state directory is full; free some space, " + off
	}
	return fileop.Unkept(why)
}

// wants says whether a change destroys a file that an undo could ask for.
func (r *Recorder) wants(rec *record, c *fileop.Change, was fact) bool {
	switch before := rec.Before; {
	case rec.Op == opWrite && (was.copied || was.passing || was.writing || before.Size == 0):
		return false
	case rec.Op == opWrite && before.Size > maxRecopied && c.Flags&unix.O_TRUNC == 0:
		return !was.own && !r.room.hasCopied(before.ID())
	case rec.Op == opWrite:
		return true
	case !rec.destroys():
		return false
	case before.Kind == changes.Regular:
		return !was.born || isObject(rec.Path)
	}
	// A record says all that there is to say of the others, but only root can make a device.
	return rec.Before.Bits&unix.S_IFMT == unix.S_IFCHR || rec.Before.Bits&unix.S_IFMT == unix.S_IFBLK
}

// keep puts the file that a record's change would destroy in the store.
// It fails only for a file that is not the unit's own.
func (r *Recorder) keep(rec *record, e *fileop.Entry, was fact) error {
	if was.own && !r.room.admit(r, rec.Before.Used) {
		return nil
	}
	if rec.Op != opWrite && !r.sparesLink(rec.Before) && r.link(rec, e) {
		return nil
	}
	var err error
	// Across file systems, a large file of the unit's own is not worth the wait.
	if skipped := rec.Op != opWrite && (was.copied || was.passing && !isObject(rec.Path) || was.own && rec.Before.Size > maxRecopied && rec.Git == 0); !skipped {
		err = r.copyEntry(rec, e, was)
	}
	if was.own {
		r.room.check(r, rec)
		return nil
	} else if err != nil && rec.Op != opWrite && r.link(rec, e) {
		return nil
	}
	return err
}

// sparesLink says that a file to which the unit has given further names is better copied. Programs count
// a file's names, and would see one in the store. The log has them all, so the inode needs no other hold.
func (r *Recorder) sparesLink(file changes.Entry) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return file.Links > 1 && file.Size <= maxRecopied && r.linked[file.ID()]
}

func (r *Recorder) noteLink(file changes.Entry) {
	if r.linked == nil || len(r.linked) == maxLinked {
		r.linked = map[safefs.ID]bool{}
	}
	if file.Links == 1 && file.Kind == changes.Regular && r.undoing == 0 {
		r.linked[file.ID()] = true
	}
}

// inStore calls f with the name of a record's file, and makes the directory for that if need be.
func (r *Recorder) inStore(rec *record, f func(name string) error) error {
	name := keptName(rec.Serial)
	if err := f(name); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := r.makeDir(path.Dir(name)); err != nil {
		return err
	}
	return f(name)
}

// makeDir sets the mode afterwards, as all that writes to the store must: the broker's threads have the unit's umask.
func (r *Recorder) makeDir(name string) error {
	err := unix.Mkdirat(r.dir.Fd(), name, 0o700)
	if errors.Is(err, unix.ENOENT) && name != keptDir {
		if err = r.makeDir(path.Dir(name)); err == nil {
			err = unix.Mkdirat(r.dir.Fd(), name, 0o700)
		}
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return unix.Fchmodat(r.dir.Fd(), name, 0o700, 0)
}

// hostDir is the directory of the last file that was linked, as the host sees it.
// The unit's handles are on mounts of its own, from which no link leads to the store.
type hostDir struct {
	mu sync.Mutex
	fd int
	id dirID
}

// dirID is unique for as long as the directory is open.
type dirID struct{ device, inode uint64 }

func (d *hostDir) close() {
	if d.id != (dirID{}) {
		unix.Close(d.fd)
	}
	d.id = dirID{}
}

// link keeps the very file, in constant time.
func (r *Recorder) link(rec *record, e *fileop.Entry) bool {
	d := &r.hostDir
	d.mu.Lock()
	defer d.mu.Unlock()
	if rec.dir == (dirID{}) {
		return false
	} else if d.id != rec.dir {
		d.close()
		fd, err := safefs.Open(unix.AT_FDCWD, path.Dir(e.Host), unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return false
		}
		d.fd = fd
		d.id, _ = lookAtDir(fd)
	}
	return d.id == rec.dir && r.inStore(rec, func(name string) error {
		link := func() error { return unix.Linkat(d.fd, e.Name, r.dir.Fd(), name, 0) }
		if err := link(); !errors.Is(err, unix.EPERM) || rec.Before.UID == r.user() {
			return err
		}
		return caller.Privileged(link) // Only root may link someone else's file.
	}) == nil
}

func (r *Recorder) copyEntry(rec *record, e *fileop.Entry, was fact) error {
	if rec.Before.Kind != changes.Regular {
		return safefs.ErrSpecial
	}
	in, err := openEntry(e)
	if err != nil {
		return err
	}
	defer in.Close()
	if !was.own && !r.room.claim(r, rec.Before.Used) {
		return tooLarge(r.Size)
	}
	if err = r.copy(rec, in); isFull(err) && r.room.free(r, 0) {
		err = r.copy(rec, in)
	}
	if !was.own && err != nil {
		r.room.claim(r, -rec.Before.Used)
	} else if err == nil && rec.Op == opWrite {
		r.room.noteCopied(rec.Before)
	}
	return err
}

// openEntry also opens a file that its owner may only write.
func openEntry(e *fileop.Entry) (*os.File, error) {
	handle := e.File
	if handle < 0 {
		var err error
		if handle, err = safefs.Open(e.Dir, e.Name, unix.O_PATH); err != nil {
			return nil, err
		}
		defer unix.Close(handle)
	}
	fd, err := safefs.Reopen(handle, unix.O_RDONLY|unix.O_NONBLOCK)
	if errors.Is(err, unix.EACCES) {
		defer safefs.Permit(handle, ".")()
		fd, err = safefs.Reopen(handle, unix.O_RDONLY|unix.O_NONBLOCK)
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), e.Host), nil
}

// copy leaves a whole copy, or none.
func (r *Recorder) copy(rec *record, in *os.File) error {
	return r.inStore(rec, func(name string) error {
		out, err := r.dir.OpenFile(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		// The file may be growing.
		err = errors.Join(out.Chmod(0o600), changes.Copy(in, out), out.Truncate(max(rec.Before.Size, rec.After.Size)), out.Close())
		if err != nil {
			_ = unix.Unlinkat(r.dir.Fd(), name, 0)
		}
		return err
	})
}

// snapshot keeps a copy of a file of the unit's own that a look has found, if there is room.
func (r *Recorder) snapshot(rec *record, s sight, path string) bool {
	if !r.room.admit(r, rec.After.Used) {
		return false
	}
	r.mu.Lock()
	r.serial++
	rec.Serial, rec.Path = r.serial, path
	r.mu.Unlock()
	rec.Flags |= isKept | isOwn
	err := s.read(func(file *os.File) error { return r.copy(rec, file) })
	r.room.check(r, rec)
	return err == nil
}
