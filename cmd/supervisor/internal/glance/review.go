package glance

import (
	"context"
	"errors"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/review"
	"agent-supervisor/internal/state"
)

// Review opens a unit's changes for a reader: files only, with their names
// redacted, and those that most need a look first.
func Review(ctx context.Context, unit state.Unit) (*changes.Review, error) {
	r, err := review.Open(ctx, unit)
	if err != nil {
		return nil, errors.New(review.Secrets(unit).Redact(err.Error()))
	}
	r.Items = slices.DeleteFunc(r.Items, func(item changes.Item) bool {
		return item.Type == string(changes.Directory) && item.Before.Kind != changes.Regular && item.Before.Kind != changes.Symlink
	})
	for i := range r.Items {
		item := &r.Items[i]
		item.Path, item.From = r.Secrets.Redact(item.Path), r.Secrets.Redact(item.From)
		if r.Secrets.Found || r.Secrets.Unknown {
			// The names of scripts come from a file's content.
			item.Runs, _, _ = strings.Cut(item.Runs, ":")
		}
	}
	slices.SortStableFunc(r.Items, func(a, b changes.Item) int { return a.Rank() - b.Rank() })
	return r, nil
}

// Sum is what the unit's exit record would say of a review.
func Sum(r *changes.Review) *audit.Changes {
	var tally changes.Tally
	for i := range r.Items {
		tally.Add(&r.Items[i])
	}
	return tally.Sum()
}

// ChangesSoFar is for a unit that has no exit record. It is nil if they are not known.
// It takes time for each changed file. redacted is false if the run's secrets may be in the names.
func ChangesSoFar(ctx context.Context, unit state.Unit) (sum *audit.Changes, redacted bool) {
	r, err := Review(ctx, unit)
	if err != nil {
		return nil, true
	}
	defer r.Close()
	return Sum(r), !r.Secrets.Unknown
}
