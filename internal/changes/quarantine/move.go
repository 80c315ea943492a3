package quarantine

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// The bounds on a unit that keeps writing to what is being moved.
const (
	maxOriginals = 512
	maxRounds    = 100
)

// entry is a name in an open directory.
type entry struct {
	dir  int
	name string
}

// mover moves files, also between file systems. There it copies and removes one
// file at a time, so that nothing is removed that was not copied.
type mover struct {
	// copies holds files that were copied, for as long as someone may write to their originals.
	copies []struct{ original, file *os.File }
}

// move replaces nothing and follows no link.
func (m *mover) move(from, to entry) error {
	// A unit can take away its own permissions, which are also ours.
	defer safefs.Permit(from.dir, filepath.Dir(from.name))()
	err := unix.Renameat2(from.dir, from.name, to.dir, to.name, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EACCES) {
		safefs.Permit(from.dir, from.name)
		err = unix.Renameat2(from.dir, from.name, to.dir, to.name, unix.RENAME_NOREPLACE)
	}
	// EINVAL is a file system without RENAME_NOREPLACE.
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL) {
		return m.transfer(from, to)
	}
	return err
}

func (m *mover) transfer(from, to entry) error {
	var st unix.Stat_t
	err := unix.Fstatat(from.dir, from.name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	safefs.Permit(from.dir, from.name)
	switch perm := st.Mode & uint32(fs.ModePerm); st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return m.transferDir(from, to, perm|0o700)
	case unix.S_IFREG:
		err = m.copyFile(from, to, perm|0o400)
	case unix.S_IFLNK:
		text, n := make([]byte, unix.PathMax), 0
		if n, err = unix.Readlinkat(from.dir, from.name, text); err == nil {
			err = unix.Symlinkat(string(text[:n]), to.dir, to.name)
		}
	default:
		err = unix.Mknodat(to.dir, to.name, st.Mode&unix.S_IFMT|perm, 0)
	}
	if err != nil {
		return err
	}
	return unix.Unlinkat(from.dir, from.name, 0)
}

func (m *mover) copyFile(from, to entry, perm uint32) error {
	source, err := safefs.Open(from.dir, from.name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	original := os.NewFile(uintptr(source), from.name)
	fd, err := unix.Openat(to.dir, to.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, perm)
	if err != nil {
		return errors.Join(err, original.Close())
	}
	file := os.NewFile(uintptr(fd), to.name)
	if err = fill(file, original); err != nil {
		err = errors.Join(err, unix.Unlinkat(to.dir, to.name, 0))
	}
	if err != nil || len(m.copies) == maxOriginals {
		return errors.Join(err, original.Close(), file.Close())
	}
	m.copies = append(m.copies, struct{ original, file *os.File }{original, file})
	return nil
}

// fill syncs, because the original is about to go.
func fill(file, original *os.File) error {
	n, err := io.Copy(io.NewOffsetWriter(file, 0), io.NewSectionReader(original, 0, math.MaxInt64))
	if err != nil {
		return err
	}
	if err := file.Truncate(n); err != nil {
		return err
	}
	return file.Sync()
}

func (m *mover) transferDir(from, to entry, perm uint32) error {
	source, err := safefs.Open(from.dir, from.name, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	if err := unix.Mkdirat(to.dir, to.name, perm); err != nil {
		return err
	}
	made, err := safefs.Open(to.dir, to.name, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(made)
	for range maxRounds {
		if err = m.transferAll(source, made); err == nil {
			err = unix.Unlinkat(from.dir, from.name, unix.AT_REMOVEDIR)
		}
		if !errors.Is(err, unix.ENOTEMPTY) {
			break
		}
	}
	return err
}

func (m *mover) transferAll(from, to int) error {
	if _, err := unix.Seek(from, 0, io.SeekStart); err != nil {
		return err
	}
	entries, err := safefs.ReadDir(from)
	for _, e := range entries {
		// A name that was written again since its first move keeps both versions.
		failure := error(unix.EEXIST)
		for name := e.Name; errors.Is(failure, unix.EEXIST); name += "~" {
			failure = m.transfer(entry{from, e.Name}, entry{to, name})
		}
		if !safefs.Gone(failure) {
			err = cmp.Or(err, failure)
		}
	}
	return err
}

// Close completes the copies, once nothing writes to their originals.
func (m *mover) Close() error {
	var errs []error
	for _, c := range m.copies {
		errs = append(errs, fill(c.file, c.original), c.original.Close(), c.file.Close())
	}
	m.copies = nil
	return errors.Join(errs...)
}
