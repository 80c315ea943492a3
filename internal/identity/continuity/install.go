package continuity

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/safefs"
)

// install follows no link, since a unit may have planted one on the way to
// a path that did not exist yet. It checks every place before it writes any.
func (a *Agent) install(files []proposedFile) error {
	root, err := safefs.OpenDir(a.policy.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	modes := make([]fs.FileMode, len(files))
	for i, file := range files {
		switch old, err := root.Stat(file.Path); {
		case errors.Is(err, unix.ENOENT):
			modes[i] = 0o644
		case err != nil || old.Mode&unix.S_IFMT != unix.S_IFREG:
			return fmt.Errorf("cannot write %s: a link or another kind of file is in the way; remove that, or reject the proposal", file.Path)
		default:
			modes[i] = fs.FileMode(old.Mode).Perm()
		}
		if file.Mode == receipt.Executable {
			modes[i] |= modes[i] & 0o444 >> 2
		}
	}
	for i, file := range files {
		err := root.MkdirAll(path.Dir(file.Path))
		if err == nil {
			err = root.WriteFile(file.Path, file.Content, modes[i])
		}
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", file.Path, err)
		}
	}
	return a.findRoots()
}
