// Package prune deletes what ended units leave in the state directory.
package prune

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/mounts/quarantine"
	"agent-supervisor/internal/mounts/stage"
	"agent-supervisor/internal/sandbox"
	"agent-supervisor/internal/state"
)

// ProposalsDir, in a unit's directory, holds what it proposes until that is collected.
const ProposalsDir = "proposals"

// Scratch removes what a unit needs only while it runs.
func Scratch(unit state.Unit) error {
	_ = os.Remove(unit.Path(ProposalsDir)) // It stays unless it is empty.
	return errors.Join(Remove(unit.Path(sandbox.LayerDir)), Remove(unit.Path(agents.UnitDir)), Remove(unit.Path(control.SocketName)))
}

// Holds names what would be lost with a unit's directory, apart from its log.
func Holds(unit state.Unit) (string, error) {
	items, err := quarantine.List(unit)
	proposals, _ := os.ReadDir(unit.Path(ProposalsDir))
	switch {
	case len(items) > 0:
		return "quarantined files", err
	case stage.Pending(unit):
		return "staged changes", err
	case len(proposals) > 0:
		return "proposals that were never collected", err
	}
	return "", err
}

// Remove deletes a tree that a unit or the kernel may have closed to its owner.
func Remove(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	return caller.Privileged(func() error {
		_ = fs.WalkDir(parent.FS(), filepath.Base(path), func(name string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = parent.Chmod(name, 0o700) // RemoveAll reports what stays closed.
			}
			return nil
		})
		return parent.RemoveAll(filepath.Base(path))
	})
}
