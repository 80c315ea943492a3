package fileop

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Vetted ends the name of a file that has been judged, until it takes its place.
const Vetted = ".vetted.lock"

// Content is what Put writes. A zero time is now.
type Content struct {
	Data     []byte
	Mode     fs.FileMode
	Modified time.Time
}

// Put gives the entry of a change new content, in a file that no unit has had open.
func (keep Keeper) Put(c Change, content Content) error {
	vetted := c.Name + Vetted
	_ = unix.Unlinkat(c.Dir, vetted, 0) // Only a crash leaves one.
	fd, err := unix.Openat(c.Dir, vetted, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), vetted)
	_, err = file.Write(content.Data)
	err = errors.Join(err, file.Chmod(content.Mode), file.Close())
	if err == nil && !content.Modified.IsZero() {
		at := unix.NsecToTimespec(content.Modified.UnixNano())
		err = unix.UtimesNanoAt(c.Dir, vetted, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err == nil {
		c.Op, c.Flags, c.File, c.From = Rename, 0, -1, &Entry{Dir: c.Dir, Name: vetted, File: -1}
		err = keep(&c, func() error { return unix.Renameat(c.Dir, vetted, c.Dir, c.Name) })
	}
	if err != nil {
		_ = unix.Unlinkat(c.Dir, vetted, 0)
	}
	return err
}

// Remove takes away the entry of a change, which is no directory.
func (keep Keeper) Remove(c Change) error {
	c.Op, c.Flags, c.From = Remove, 0, nil
	return keep(&c, func() error { return unix.Unlinkat(c.Dir, c.Name, 0) })
}
