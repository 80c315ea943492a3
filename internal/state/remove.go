package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/caller"
)

// Remove deletes trees of the state directory, even the directories that a
// unit closed, and those of the kernel, which are root's.
func Remove(paths ...string) error {
	for _, path := range paths {
		err := os.RemoveAll(path)
		if errors.Is(err, fs.ErrPermission) {
			err = force(path)
		}
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; the unit ran under sudo, so use sudo for this too", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// force opens the parent with the caller's rights, so that no link leads root's elsewhere.
func force(path string) error {
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	return caller.Privileged(func() error {
		openUp(parent, filepath.Base(path))
		return parent.RemoveAll(filepath.Base(path))
	})
}

// openUp leaves its failures for the removal to report.
func openUp(parent *os.Root, name string) {
	_ = parent.Chmod(name, 0o700)
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	entries, _ := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			openUp(dir, entry.Name())
		}
	}
}
