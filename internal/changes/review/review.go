// Package review finds a unit's changes, wherever they are kept.
package review

import (
	"context"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/state"
)

// Open returns what applying a staged unit would change, or what a direct unit has changed.
func Open(ctx context.Context, unit state.Unit) (*changes.Review, error) {
	if unit.Staged {
		return stage.Dir(unit.Dir).Review(ctx)
	}
	return undo.Review(ctx, unit)
}

// Secrets is for messages about a unit's changes.
func Secrets(unit state.Unit) changes.Secrets {
	if unit.Staged {
		return stage.Dir(unit.Dir).Secrets()
	}
	return undo.Secrets(unit)
}
