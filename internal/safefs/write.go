package safefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// WriteFile puts content at a path. After a crash or a power cut the path has
// the old content or the new, and the new once this has returned.
func WriteFile(path string, content []byte, perm fs.FileMode) error {
	return write(path, content, perm, (*Pending).Commit)
}

// Save is WriteFile for a file of the user's. It keeps the file's mode, and heeds the umask for a new one.
func Save(path string, content []byte) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		umask := unix.Umask(0o077)
		unix.Umask(umask)
		return WriteFile(path, content, 0o644&^fs.FileMode(umask))
	case !info.Mode().IsRegular():
		return &fs.PathError{Op: "write", Path: path, Err: ErrSpecial}
	}
	return WriteFile(path, content, info.Mode().Perm())
}

// WriteCache is WriteFile that does not wait for the disk, for a file that can be made again.
func WriteCache(path string, content []byte, perm fs.FileMode) error {
	return write(path, content, perm, (*Pending).rename)
}

// WriteNew is WriteFile that replaces nothing. Of those who race, all but one get fs.ErrExist.
func WriteNew(path string, content []byte, perm fs.FileMode) error {
	return write(path, content, perm, func(p *Pending) error {
		return p.commit(func() error { return os.Link(p.Name(), path) })
	})
}

// WriteFile is the function WriteFile, below the directory.
func (d *Dir) WriteFile(name string, content []byte, perm fs.FileMode) error {
	return d.At("write", name, func(dir int, base string) error {
		return Cause(WriteFile(fmt.Sprintf("/proc/self/fd/%d/%s", dir, base), content, perm))
	})
}

// Overwrite replaces the content of an open file in place, and closes it.
func Overwrite(fd int, content []byte) error {
	file := os.NewFile(uintptr(fd), "")
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // It may have been opened to append.
	// Someone may be reading it, and must not find it empty.
	_, err := file.Write(content)
	if err == nil {
		err = file.Truncate(int64(len(content)))
	}
	return errors.Join(err, file.Close())
}

func write(path string, content []byte, perm fs.FileMode, commit func(*Pending) error) error {
	p, err := Create(path, perm)
	if err != nil {
		return err
	}
	defer p.Discard()
	if _, err := p.Write(content); err != nil {
		return err
	}
	return commit(p)
}

// Pending is a file that is being written, and has another name until Commit.
type Pending struct {
	*os.File
	path string
	done bool
}

// Create begins a file that is to replace path. The umask does not apply to perm.
func Create(path string, perm fs.FileMode) (*Pending, error) {
	// An identity's receipts pass over such a name, as they do an editor's.
	file, err := os.CreateTemp(filepath.Dir(path), ".#pending")
	if err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: Cause(err)}
	}
	p := &Pending{File: file, path: path}
	if err := file.Chmod(perm); err != nil {
		p.Discard()
		return nil, err
	}
	return p, nil
}

// Commit gives the file its name, and returns when the disk has both.
func (p *Pending) Commit() error { return p.commit(p.rename) }

func (p *Pending) commit(name func() error) error {
	if err := p.Sync(); err != nil {
		return err
	}
	if err := name(); err != nil {
		return err
	}
	return Sync(filepath.Dir(p.path))
}

func (p *Pending) rename() error {
	if err := p.Close(); err != nil {
		return err
	}
	err := os.Rename(p.Name(), p.path)
	p.done = err == nil
	return err
}

// Discard removes the file, unless it has been committed.
func (p *Pending) Discard() {
	if !p.done {
		p.Close()
		os.Remove(p.Name())
	}
}

// Sync returns when the disk has a file's content, or the names in a directory.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Rename is os.Rename that returns when the disk has the new name.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// SyncTree returns when the disk has a directory and all that is in it, which nobody may be changing.
func SyncTree(top string) error {
	// A few files are synced sooner than a file system, on which others may have much to write.
	const few = 64
	var paths []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			paths = append(paths, path)
		}
		if len(paths) > few {
			return filepath.SkipAll
		}
		return err
	})
	if err == nil && len(paths) <= few && !slices.ContainsFunc(paths, func(path string) bool { return Sync(path) != nil }) {
		return nil
	}
	// This also serves for what cannot be opened.
	dir, err := os.Open(top)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}
