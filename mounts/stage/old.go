package stage

import (
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// Create is Dir.Create, until its callers have moved.
func Create(unit state.Unit, p *policy.Policy) (*Stage, error) { return Dir(unit.Dir).Create(p) }

// Overlays is Dir.Overlays, until its callers have moved.
func Overlays(unit state.Unit, p *policy.Policy) (map[string][]string, error) {
	return Dir(unit.Dir).Overlays(p)
}

// Pending is Dir.Pending, until its callers have moved.
func Pending(unit state.Unit) bool { return Dir(unit.Dir).Pending() }
