// Package state locates what the supervisor keeps between runs, and the units
// recorded there.
package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"agent-supervisor/internal/caller"
)

// Dir is the absolute path of a state directory.
type Dir string

// Open returns the caller's state directory, creating it if need be.
func Open() (Dir, error) {
	// Under sudo, what is created here must be the user's.
	if err := caller.Become(); err != nil {
		return "", err
	}
	user, err := caller.Current()
	if err != nil {
		return "", err
	}
	path := os.Getenv("SUPERVISOR_STATE_DIR")
	if path == "" {
		if user.Home == "" {
			return "", errors.New("no home directory to keep state in; set SUPERVISOR_STATE_DIR")
		}
		// Not XDG_STATE_HOME: sudo drops it, and the state must be the same either way.
		path = filepath.Join(user.Home, ".local/state/agent-supervisor")
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Join(path, "units"), 0o700); err != nil {
		return "", fmt.Errorf("cannot create the state directory: %w; set SUPERVISOR_STATE_DIR to a writable place", err)
	}
	path, err = filepath.EvalSymlinks(path)
	return Dir(path), err
}

// Path joins names to the directory.
func (d Dir) Path(names ...string) string {
	return filepath.Join(string(d), filepath.Join(names...))
}
