package changes

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// TemporaryName returns a name for Site.Temporary that no unit can know.
func TemporaryName() string { return TemporaryPrefix + strings.ToLower(rand.Text()) }

// TemporaryPrefix begins every temporary name.
const TemporaryPrefix = ".supervisor-"

// Move takes a file or a tree from one absolute path to another, also between file
// systems. It follows no link and replaces nothing.
func Move(from, to string) error {
	root, err := safefs.OpenDir("/")
	if err != nil {
		return err
	}
	defer root.Close()
	source, dest := from[1:], to[1:]
	if _, err := root.Stat(source); err != nil {
		return err
	}
	if there, err := Look(root, dest); err != nil {
		return err
	} else if there.Kind != Absent {
		return fs.ErrExist
	}
	if err := root.MkdirAll(path.Dir(dest)); err != nil {
		return err
	}
	err = root.At("move", source, func(fromDir int, fromBase string) error {
		return root.At("move", dest, func(dir int, base string) error {
			return unix.Renameat2(fromDir, fromBase, dir, base, unix.RENAME_NOREPLACE)
		})
	})
	// EINVAL is a file system without RENAME_NOREPLACE, and EACCES a directory that is read-only.
	if !errors.Is(err, unix.EXDEV) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EACCES) {
		return err
	}
	if err := copyTree(root, source, dest); err != nil {
		return err
	}
	return state.Remove(from)
}

func copyTree(root *safefs.Dir, source, dest string) error {
	var changes []Change
	err := Walk(root, source, func(name string, e Entry) {
		c := Change{Path: safefs.Name(dest + name[len(source):]), New: e}
		if e.Kind == Regular {
			c.Content = safefs.Name(name)
		}
		changes = append(changes, c)
	})
	if err != nil {
		return err
	}
	p, err := Site{Root: root, Source: root, Temporary: TemporaryName()}.Plan(changes)
	if err != nil {
		return err
	}
	for _, act := range p.Actions(fileop.KeepNothing) {
		if err := act(); err != nil {
			return err
		}
	}
	return p.Flush(path.Dir(dest))
}

// Walk visits a path and all below it, each directory before what is in it.
func Walk(root *safefs.Dir, name string, visit func(name string, e Entry)) error {
	e, err := Look(root, name)
	if err != nil || e.Kind == Absent {
		return err
	}
	visit(name, e)
	if e.Kind != Directory {
		return nil
	}
	names, err := List(root, name)
	for _, child := range names {
		err = errors.Join(err, Walk(root, path.Join(name, child), visit))
	}
	return err
}
