package attest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
)

// Made is a commit, and a unit that made it.
type Made struct {
	Commit string `json:"commit"`
	Account
}

// Makers returns, in the order of the units, each that made one of the commits. Two units can make
// the very same one. warn hears of each log that might have named another, and cannot be believed.
func Makers(units []audit.Unit, key audit.PublicKey, commits []string, warn func(error)) (all []Made) {
	for _, unit := range units {
		// Few logs mention a commit, and only those are worth verifying.
		log, err := os.ReadFile(filepath.Join(unit.Dir, logfile.RecordsName))
		if err != nil {
			warn(fmt.Errorf("the log of unit %s cannot be read: %w", unit.ID, err))
			continue
		}
		if !slices.ContainsFunc(commits, func(id string) bool { return bytes.Contains(log, []byte(id)) }) {
			continue
		}
		work, err := Read(unit, key)
		if err != nil {
			warn(fmt.Errorf("a log mentions the commit, and does not count: %w", err))
			continue
		}
		for _, id := range commits {
			if account, ok := work.Of(id); ok {
				all = append(all, Made{id, account})
			}
		}
	}
	return all
}
