package fileop

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Files is a read-only view of a unit's files. It follows no link.
type Files interface {
	Stat(*Entry) (safefs.Info, error)
	// Read returns the content and the permission bits of a regular file.
	Read(e *Entry, limit int64) ([]byte, fs.FileMode, error)
	// List calls visit for each entry of a directory, with only its Type known, until that fails.
	List(dir *Entry, visit func(*Entry) error) error
	// ListOpen is List, but leaves a closed directory closed.
	ListOpen(dir *Entry, visit func(*Entry) error) error
}

// Root is the Files below an open directory. It uses an entry's handles where there are any.
type Root int

func (root Root) locate(e *Entry) (dir int, path string) {
	if e.Dir >= 0 {
		return e.Dir, e.Name
	}
	return int(root), "." + e.Path
}

// Stat is for Files.
func (root Root) Stat(e *Entry) (safefs.Info, error) {
	switch {
	case e.File >= 0:
		return safefs.StatEntry(e.File, "")
	case e.Dir >= 0:
		return safefs.StatEntry(e.Dir, e.Name)
	}
	return safefs.Stat(root.locate(e))
}

// Read is for Files.
func (root Root) Read(e *Entry, limit int64) ([]byte, fs.FileMode, error) {
	dir, path := root.locate(e)
	return safefs.ReadAt(dir, path, limit)
}

// List is for Files. It also sees into a directory that its owner has closed.
func (root Root) List(e *Entry, visit func(*Entry) error) error {
	fd, err := root.enter(e)
	if errors.Is(err, fs.ErrPermission) {
		defer safefs.Permit(root.locate(e))()
		fd, err = root.enter(e)
	}
	if err != nil {
		return err
	}
	return list(fd, e, visit)
}

// ListOpen is for Files.
func (root Root) ListOpen(e *Entry, visit func(*Entry) error) error {
	fd, err := root.enter(e)
	if err != nil {
		return err
	}
	return list(fd, e, visit)
}

func (root Root) enter(e *Entry) (int, error) {
	parent, path := root.locate(e)
	// The dot fails for a directory that could be listed, but not entered.
	return safefs.Open(parent, path+"/.", unix.O_DIRECTORY)
}

// list closes fd.
func list(fd int, e *Entry, visit func(*Entry) error) error {
	defer unix.Close(fd)
	entries, err := safefs.ReadDir(fd)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		child := Entry{Dir: fd, Name: entry.Name, File: -1, Path: safefs.Join(e.Path, entry.Name)}
		child.Type = entry.Type
		if err := visit(&child); err != nil {
			return err
		}
	}
	return nil
}

var errNotEmpty = errors.New("the directory has an entry")

// HasEntries says whether a directory is known not to be empty.
func HasEntries(files Files, dir *Entry) bool {
	return errors.Is(files.List(dir, func(*Entry) error { return errNotEmpty }), errNotEmpty)
}
