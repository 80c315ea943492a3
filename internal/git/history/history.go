// Package history reads repositories that a unit can write. It knows which
// commits the host vouches for, and finds those with which a unit changed a
// protected path, as it can without writing the file.
//
// Everything in a git directory is the unit's. Refs are read from their files.
// Objects are read by a git that sees only a scratch directory, so no hook,
// config, graft, replacement or commit graph of the repository counts, and
// each object is checked against its ID.
package history

import (
	"context"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

// Check compares the repository with how it was, and returns the unit's work
// and the events of [Work.Check]. Call it when the unit is dead.
func (r *Repo) Check(ctx context.Context, protects func(rel string) bool) (work *Work, events []audit.Event, err error) {
	work = &Work{}
	err = r.onHost(func(view View) error {
		work = r.Compare(view)
		events, err = work.Check(ctx, protects)
		return err
	})
	if safefs.Gone(err) && work.Moved == nil {
		return work, nil, nil // The repository is gone, and its commits with it.
	}
	return work, events, err
}
