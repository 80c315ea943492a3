package broker

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// deleted ends the path that the kernel gives for a file which has lost its name.
const deleted = " (deleted)"

// locate finds the entry's path. It is "" for a file that is in no directory of the unit.
// Writes says that the call would write the file, or give it a further name.
func (b *Broker) locate(e *fileop.Entry, writes bool) (err error) {
	if e.Dir >= 0 {
		dir, err := b.pathOfDir(e.Dir)
		e.Path = safefs.Join(dir, e.Name)
		return err
	}
	if err := e.Look(b.files); err != nil {
		return err
	}
	if e.Type == unix.DT_DIR {
		e.Path, err = b.pathOfDir(e.File)
	} else {
		e.Path, err = safefs.PathOf(e.File)
	}
	if errors.Is(err, unix.ENOENT) || err == nil && (!filepath.IsAbs(e.Path) || e.Path == "/") {
		e.Path = ""
		return nil
	}
	// A file that has lost its name is judged by the name that it had. If it has another, that could be any.
	if name, cut := strings.CutSuffix(e.Path, deleted); cut {
		if there, _ := b.files.Stat(fileop.At(e.Path)); there.ID != e.ID {
			e.Path = name
			if host, bind := b.Guards.Plan().At(name).Host(); writes && e.Links > 0 && host != "" && !bind.Staged {
				return unix.ENOENT
			}
		}
	}
	e.Name = filepath.Base(e.Path)
	return err
}

// pathOfDir asks the kernel where a directory is, as the unit sees it.
func (b *Broker) pathOfDir(fd int) (string, error) {
	path, err := safefs.PathOf(fd)
	if errors.Is(err, unix.ENAMETOOLONG) {
		return b.climb(fd)
	}
	if path == "/" {
		// That is also the answer for a directory that the host has moved out of the unit's sight.
		here, _ := safefs.StatEntry(fd, "")
		if root, _ := safefs.StatEntry(b.Root, ""); here != root {
			return "", unix.ENOENT
		}
	}
	return path, err
}

// climb names a directory that is nested too deeply for the kernel to name it.
func (b *Broker) climb(fd int) (string, error) {
	self, err := safefs.StatEntry(fd, "")
	if err != nil {
		return "", err
	}
	parent, err := safefs.Open(fd, "..", unix.O_DIRECTORY)
	if err != nil {
		return "", err
	}
	defer unix.Close(parent)
	entries, err := safefs.ReadDir(parent)
	for _, entry := range entries {
		if entry.Ino == self.Inode {
			dir, err := b.pathOfDir(parent)
			return safefs.Join(dir, entry.Name), err
		}
	}
	return "", cmp.Or(err, error(unix.ENOENT))
}
