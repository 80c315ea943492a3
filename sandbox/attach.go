package sandbox

import (
	"context"
	"slices"

	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/safefs"
)

// Attach makes the task an enforce.Attacher.
func (b *task) Attach(ctx context.Context, a enforce.Addition) error { return b.lease.Attach(ctx, a) }

// Confines says whether Landlock keeps the unit from changing files at a path
// of the unit. Its rules are fixed at the start, so only there can a writable bind be added.
func (b *Box) Confines(path string) bool {
	return !slices.ContainsFunc(b.unconfined, func(free string) bool { return safefs.Within(free, path) })
}
