package changes

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// mend gives a file that was kept, moved or taken its content and details. It stays the same
// inode, so that its other names, its mounts and those who have it open get them too.
func (w *writer) mend(t *task) error {
	name := string(t.Path)
	if t.New.Kind == Directory {
		return nil
	}
	have, err := Look(w.Root, name)
	if err != nil {
		return err
	}
	again := w.mended[have.ID()]
	w.mended[have.ID()] = true
	switch {
	case again:
	case t.Content != "" || t.Empties:
		if err := w.rewrite(name, have, string(t.Content)); err != nil {
			return err
		}
	case have.Size != t.New.Size || t.Conflict != "" && t.Stays:
		t.New.Modified = have.Modified // The host has written to it.
	case have.Finished(t.New):
		return nil
	}
	return w.finish(t, name)
}

func (w *writer) rewrite(name string, have Entry, content string) error {
	if have.Mode&0o200 == 0 {
		if err := w.chmod(name, have.Mode|0o200); err != nil {
			return err
		}
	}
	in, err := w.open(content)
	if err != nil {
		return err
	}
	defer in.Close()
	return w.write("write", name, fileop.Change{Op: fileop.Open, Flags: unix.O_TRUNC}, func(dir int, base string) error {
		fd, err := safefs.Open(dir, base, unix.O_WRONLY|unix.O_TRUNC|unix.O_NONBLOCK)
		if err != nil {
			return safefs.Cause(err)
		}
		out := os.NewFile(uintptr(fd), name)
		return errors.Join(Copy(in, out), out.Close())
	})
}

// open opens content of the source, of which an empty file needs none.
func (w *writer) open(content string) (*os.File, error) {
	if content == "" {
		return os.Open(os.DevNull)
	}
	return w.Source.Read(content)
}

const setBits = unix.S_ISUID | unix.S_ISGID | unix.S_ISVTX

// chmod leaves the setgid and sticky bits as the host has them.
func (w *writer) chmod(name string, mode uint32) error {
	defer w.Root.Forget()
	return w.alter(name, func(handle string, have Entry) error { return unix.Chmod(handle, have.Bits&setBits|mode) })
}

// finish gives the file at name a task's mode and, if they are known, its details.
func (w *writer) finish(t *task, name string) error {
	want := t.New
	if want.Bits == 0 || t.done || t.KeepsDir() && want.Details == t.Old.Details {
		return w.chmod(name, want.Mode)
	}
	have, err := Look(w.Root, name)
	if err != nil || have.Finished(want) {
		return err
	}
	return w.alter(name, func(handle string, have Entry) error {
		// Only root can give a file away. For anyone else it stays theirs, and must not then be setuid.
		if (have.UID != want.UID || have.GID != want.GID) && unix.Chown(handle, int(want.UID), int(want.GID)) != nil {
			_ = unix.Chown(handle, -1, int(want.GID))
			want.Bits &^= unix.S_ISUID | unix.S_ISGID
		}
		err := unix.UtimesNanoAt(unix.AT_FDCWD, handle, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(want.Modified)}, 0)
		if want.Kind != Symlink && err == nil {
			err = unix.Chmod(handle, want.Bits&setBits|want.Mode)
		}
		// Someone else's file can be written, and yet not be given a time.
		if errors.Is(err, unix.EPERM) && have.Mode == want.Mode {
			return nil
		}
		return err
	})
}

// Finished says whether a file has the mode, the time and the owner that it should.
func (e Entry) Finished(want Entry) bool {
	return e.Mode == want.Mode && e.Bits == want.Bits && e.Modified == want.Modified && e.UID == want.UID && e.GID == want.GID
}

// alter acts on a file by its descriptor, since its name could become a link.
func (w *writer) alter(name string, do func(handle string, have Entry) error) error {
	return w.write("alter", name, fileop.Change{Op: fileop.Alter}, func(dir int, base string) error {
		fd, err := safefs.Open(dir, base, unix.O_PATH)
		if err != nil {
			return safefs.Cause(err)
		}
		defer unix.Close(fd)
		have, err := LookAt(fd, "")
		if err != nil {
			return err
		}
		return do("/proc/self/fd/"+strconv.Itoa(fd), have)
	})
}
