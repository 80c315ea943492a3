// Package state locates what the supervisor keeps between runs, and the units
// recorded there.
package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/safefs"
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

// Cached returns what compute made for this key before, or else calls it.
// There is one entry for each name, and a damaged one is a miss.
func (d Dir) Cached(name string, key []byte, compute func() ([]byte, error)) ([]byte, error) {
	seal := func(value []byte) []byte {
		keySum := sha256.Sum256(key)
		sum := sha256.Sum256(append(keySum[:], value...))
		return append(sum[:], value...)
	}
	path := d.Path("cache", name)
	if entry, _ := os.ReadFile(path); len(entry) > sha256.Size && bytes.Equal(entry, seal(entry[sha256.Size:])) {
		return entry[sha256.Size:], nil
	}
	value, err := compute()
	if err == nil && os.MkdirAll(d.Path("cache"), 0o700) == nil {
		_ = safefs.WriteCache(path, seal(value), 0o600) // The next run computes it again.
	}
	return value, err
}

// ErrVersion is in the error for a stored file of a version that this release cannot read.
var ErrVersion = errors.New("upgrade it")

// CheckVersion refuses the file at path unless it has the version that this release reads.
func CheckVersion(path string, stored, known int) error {
	if stored != known {
		return fmt.Errorf("%s has version %d, and this supervisor reads %d; %w", path, stored, known, ErrVersion)
	}
	return nil
}

// Save writes a record as one line of JSON, and returns when the disk has it.
func Save[T any](path string, record T) error { return save(path, record, safefs.WriteFile) }

// SaveQuickly is Save that does not wait for the disk, for a record that can be made again or is synced later.
func SaveQuickly[T any](path string, record T) error { return save(path, record, safefs.WriteCache) }

func save[T any](path string, record T, write func(string, []byte, os.FileMode) error) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return write(path, append(data, '\n'), 0o600)
}

// Load reads a record of the known version. version is the record's field for that.
func Load[T any](path string, record *T, version *int, known int) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, record); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return CheckVersion(path, *version, known)
}
