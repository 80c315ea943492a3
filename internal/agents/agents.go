// Package agents gives a preset's agent what it needs in a unit: its
// installation, the caller's toolchains, and a private state directory.
package agents

import (
	"agent-supervisor/internal/policy"
	"agent-supervisor/internal/state"
)

// Setup is what a preset adds to a unit.
type Setup struct {
	// Mounts are in order: one whose target lies below another's comes after it.
	Mounts  []policy.Mount
	Path    []string // goes in front of PATH
	Env     map[string]string
	Command []string // replaces the policy's, if not nil
	Notes   []string
}

// Prepare returns the setup of the policy's preset, which is empty if it has none.
func Prepare(_ *policy.Policy, _ state.Dir, _ state.Unit, _ policy.Caller) (Setup, error) {
	return Setup{}, nil
}
