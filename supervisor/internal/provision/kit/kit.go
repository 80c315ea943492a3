// Package kit describes what the supervisor supplies to a unit beyond what its
// workload asks for, such as an agent's installation or the user's git settings.
package kit

import (
	"context"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// Site is the unit that a kit is planned for. Its directory does not exist yet.
type Site struct {
	Policy *policy.Policy
	Caller policy.Caller
	User   caller.User
	State  state.Dir
	Unit   state.Unit
}

// Kit is a plan. Making one writes nothing, so "explain" can show it.
type Kit struct {
	// Mounts may have sources that only Create makes. Of two at one target the later wins.
	Mounts []policy.Mount
	// Files are written in the unit before its command starts, by their paths there, unless something is there already.
	Files map[string][]byte
	// Path goes in front of the unit's PATH.
	Path []string
	// Env gives way to the workload's own variables.
	Env map[string]string
	// Command replaces the workload's, if it is not nil.
	Command []string
	// Notes are said to the operator before the start.
	Notes []string
	// Create, if set, makes the sources of the mounts. Its undo, if not nil, runs once the unit is dead.
	Create func(context.Context) (undo func() error, err error)
}
