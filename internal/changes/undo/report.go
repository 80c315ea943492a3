package undo

import (
	"context"
	"errors"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/loss"
	"agent-supervisor/internal/git/ignore"
)

// Report is what the end of a run says of the unit's changes.
type Report struct {
	Changes *audit.Changes
	// Events holds a work.destroyed for each loss, and a path.reverted for each repository whose objects were put back.
	Events []audit.Event
	// Held is the room that the user's deleted files still take.
	Held int64
}

// Finish is for when the unit is dead. It puts back the objects that a repository needs,
// and sums up the rest. Roots are the directories that the unit could write.
func (r *Recorder) Finish(ctx context.Context, roots []string) (report Report, err error) {
	if !r.begun() {
		return Report{Changes: &audit.Changes{}}, nil
	}
	if err := r.settle(true); err != nil {
		return report, err
	}
	before, err := r.openBefore()
	if err != nil {
		return report, err
	}
	defer before.close()
	ignored := ignore.New(before, changes.User())
	ignored.Roots = roots
	e := ending{Recorder: r, report: &report, ignored: ignored, deleted: map[uint64]bool{}, copies: allowance{1000, 16 << 20}, judge: loss.New(ctx, loss.Options{
		Before: before, Ignore: ignored, Roots: roots, Scratch: r.path(), User: changes.User(), Command: before.command, Ran: before.ran,
	})}
	for _, common := range before.harmed {
		err = errors.Join(err, e.putBackObjects(common, before))
	}
	err = errors.Join(err, r.inParts(e.needsHistory, e.count))
	if e.suspects {
		err = errors.Join(err, r.inParts(e.concernsUser, e.noteLosses))
	}
	for _, common := range before.repos {
		err = errors.Join(err, e.judge.Repository(common))
	}
	events, judgeErr := e.judge.Events()
	report.Changes, report.Events = e.tally.Sum(), append(report.Events, events...)
	r.Destroyed, r.Restored = len(events) > 0, false
	return report, errors.Join(err, judgeErr, r.Screen())
}

// ending gathers a report.
type ending struct {
	*Recorder
	report  *Report
	judge   *loss.Judge
	ignored *ignore.Matcher
	tally   changes.Tally
	// copies is what may still be spent on keeping the unit's last versions.
	copies allowance
	// suspects says that a file of the user's has been deleted or changed.
	suspects bool
	// deleted holds the hashes of the paths that have been counted as that, and movedTo the directories that have come from a place that counts.
	deleted map[uint64]bool
	movedTo []string
}
