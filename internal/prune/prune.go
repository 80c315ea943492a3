// Package prune deletes what ended units leave in the state directory.
package prune

import (
	"os"

	"agent-supervisor/internal/changes/quarantine"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
)

// ProposalsDir holds what a unit proposes, in its directory, until that is collected.
const ProposalsDir = "proposals"

// Scratch removes what a unit needs only while it runs.
func Scratch(unit state.Unit) error {
	_ = os.Remove(unit.Path(ProposalsDir)) // It stays unless it is empty.
	return state.Remove(unit.Path(state.LayerDir), unit.Path(state.ScratchDir), unit.Path(control.SocketName))
}

// holds names what would be lost with a unit's directory, apart from its log.
func holds(unit state.Unit) (string, error) {
	quarantined, err := quarantine.Holds(unit.Dir)
	proposals, _ := os.ReadDir(unit.Path(ProposalsDir))
	switch {
	case quarantined:
		return "quarantined files", err
	case stage.Dir(unit.Dir).Pending():
		return "staged changes", err
	case len(proposals) > 0:
		return "proposals that were never collected", err
	}
	return "", err
}
