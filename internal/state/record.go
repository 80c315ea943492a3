package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"agent-supervisor/internal/safefs"
)

// ErrVersion is in the error for a stored file of a version that this release cannot read.
var ErrVersion = errors.New("upgrade it")

// CheckVersion refuses the file at path unless it has the version that this release reads.
func CheckVersion(path string, stored, known int) error {
	if stored != known {
		return fmt.Errorf("%s has version %d, and this supervisor reads %d; %w", path, stored, known, ErrVersion)
	}
	return nil
}

// Save writes a record as one line of JSON. It does not wait for the disk.
func Save[T any](path string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return safefs.WriteCache(path, append(data, '\n'), 0o600)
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
