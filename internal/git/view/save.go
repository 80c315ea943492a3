package view

import (
	"bytes"
	"io/fs"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
)

// save replaces the host's index with one that was made of what the unit wrote. If it wrote none, an empty one is removed.
func (t *tree) save(by fileop.Caller, next *index.File, theirs *Written) error {
	dir, err := safefs.Open(unix.AT_FDCWD, t.Now(t.Dir), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	c := fileop.Change{Entry: fileop.Entry{Dir: dir, Name: "index", File: -1, Host: t.Dir + "/index"}, Caller: by, GitDir: t.Common}
	switch {
	case theirs != nil && theirs.InLock:
		err = t.renameLock(c, next.Bytes(), theirs)
	case theirs != nil:
		err = t.Keep.Put(c, fileop.Content{Data: next.Bytes(), Mode: theirs.Mode, Modified: theirs.Modified})
	case len(next.Entries) > 0:
		err = t.Keep.Put(c, fileop.Content{Data: next.Bytes(), Mode: fs.FileMode(t.stamp.Mode).Perm(), Modified: t.written()})
	default:
		err = t.Keep.Remove(c)
	}
	if err != nil {
		return err
	}
	// The unit holds the lock on the index, unless it is no git.
	stamp, err := t.stat()
	t.take(next.Unsplit(), stamp, false)
	return err
}

// renameLock is much quicker than a new file, which is felt in a large repository.
func (t *tree) renameLock(c fileop.Change, data []byte, theirs *Written) error {
	lock := fileop.Entry{Dir: c.Dir, Name: "index.lock", File: -1, Host: c.Host + ".lock"}
	if !bytes.Equal(data, theirs.Data) {
		err := t.Keep(&fileop.Change{Op: fileop.Open, Entry: lock, Caller: c.Caller, GitDir: c.GitDir}, func() error {
			fd, err := safefs.Open(lock.Dir, lock.Name, unix.O_WRONLY|unix.O_NONBLOCK)
			if err != nil {
				return err
			}
			if err := safefs.Overwrite(fd, data); err != nil {
				return err
			}
			at := unix.NsecToTimespec(theirs.Modified.UnixNano())
			return unix.UtimesNanoAt(lock.Dir, lock.Name, []unix.Timespec{at, at}, 0)
		})
		if err != nil {
			return err
		}
	}
	c.Op, c.From = fileop.Rename, &lock
	return t.Keep(&c, func() error { return unix.Renameat(c.Dir, lock.Name, c.Dir, c.Name) })
}
