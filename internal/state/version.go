package state

import (
	"errors"
	"fmt"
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
