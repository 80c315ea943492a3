package undo

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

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
	e := ending{Recorder: r, report: &report, ignored: ignored, copies: allowance{1000, 16 << 20}, judge: loss.New(ctx, loss.Options{
		Before: before, Ignore: ignored, Roots: roots, Scratch: r.path(), User: changes.User(), Command: before.command, Ran: before.ran,
	})}
	for _, common := range before.harmed {
		err = errors.Join(err, e.putBackObjects(common, before))
	}
	err = errors.Join(err, r.inParts(everyChange, e.count))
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
}

// count tallies a part, less what an earlier one has.
func (e *ending) count(part *span, whole bool) {
	part.items(func(item *changes.Item, d *difference) {
		item.Before, item.After = e.lazily(part, d.then, item.Before), e.lazily(part, d.now, item.After)
		item.Rate(string(e.Workspace), e.ignored)
		old := item.Before.Kind != changes.Absent && d.then != nil && !d.then.isDir()
		switch {
		case !old || !d.then.content.own:
			e.tally.Add(item)
		case item.Status == changes.Deleted && e.tally.Added > 0:
			e.tally.Added--
		}
		e.tally.Approximate = e.tally.Approximate || !whole && (old && d.then.content.own || e.tally.Added > 0 && e.tally.Deleted > 0)
		if item.Status == changes.Renamed {
			return
		}
		if item.After.Kind == changes.Regular {
			e.judge.Added(d.nowPath, item.After.Size)
			e.keepLast(item, d)
		}
		if old && !d.then.content.own {
			e.suspects = e.suspects || !item.Ignored || !e.ignored.Dir(path.Dir(d.thenPath)).Ignored
			if item.Status == changes.Deleted && d.then.Links == 1 {
				e.report.Held += d.then.Size
			}
		}
	})
}

// concernsUser picks the changes that bear on the user's files. These are few, so
// that what became of each is usually seen whole, however much else the unit did.
func (e *ending) concernsUser(h *history, rec *record) bool {
	users := func(file changes.Entry, own flags, name string) bool {
		switch {
		case name == "":
			return false
		case file.Kind != changes.Absent && file.Kind != changes.Directory && !rec.has(own):
			return rec.Git == 0 && !e.ignored.Dir(path.Dir(name)).Ignored
		}
		return h.lookUp(name, latest) != nil
	}
	return users(rec.Before, isOwn, rec.Path) || users(rec.Moved, movesOwn, rec.From) ||
		rec.Moved.Kind == changes.Directory && !e.ignored.Dir(rec.From).Ignored
}

func (e *ending) noteLosses(part *span, whole bool) {
	part.items(func(item *changes.Item, d *difference) {
		kind := item.Before.Kind
		if item.Status != changes.Renamed && (kind == changes.Regular || kind == changes.Symlink) && e.wasUsers(d.then) {
			e.noteLoss(part, d, whole)
		}
	})
}

// lazily finds content only for a manifest, since that is all that a rating reads.
func (e *ending) lazily(part *span, v *version, side changes.Side) changes.Side {
	if v != nil && v.file.home != nil && strings.HasSuffix(v.file.home.name, ".json") && !e.ignored.Ignored(v.file.home.path()) {
		return part.sideOf(v, side)
	}
	return side
}

// wasUsers says whether a version is known not to be the unit's.
func (e *ending) wasUsers(v *version) bool {
	return !v.content.own && (!e.facts.forgot || v.Born != 0 && v.Born < e.unit.Started.UnixNano() || v.Modified < e.unit.Started.UnixNano() && v.Born == 0)
}

func (e *ending) noteLoss(part *span, d *difference, whole bool) {
	old := d.then
	if d.now != nil && part.sameContent(old, d.now, d.nowPath) || len(old.file.slots) > 0 && old.file.now.content == old.content {
		return // Only its mode has changed, or it has another name.
	}
	lost := loss.File{Path: d.thenPath, Size: old.Size, Modified: old.Modified, Mode: old.Bits | old.Mode}
	by := d.command
	if d.now == nil && old.file.home.path() != d.nowPath {
		by = cmp.Or(old.file.remover, by) // It had been moved by then.
	}
	if by != nil {
		lost.Command = by.argv
	}
	if d.now != nil {
		lost.Now = d.nowPath
	} else if len(old.file.slots) > 0 {
		lost.Now = old.file.slots[0].path()
	} else if !whole && part.look(d.thenPath).Kind != changes.Absent {
		lost.Now = d.thenPath
	}
	kept, target := e.path(keptName(old.keptAs())), string(old.Target)
	lost.Open = func() (io.ReadCloser, error) {
		if target != "" {
			return io.NopCloser(strings.NewReader(target)), nil
		}
		return os.Open(kept)
	}
	e.judge.File(lost)
}

// keptAs is the first record that kept a version's content, and zero if none did.
func (v *version) keptAs() uint64 {
	for _, k := range v.file.kept {
		if k.content == v.content {
			return k.serial
		}
	}
	return 0
}

// keepLast copies a file as the unit has left it, so that its diff outlasts the host's later changes.
func (e *ending) keepLast(item *changes.Item, d *difference) {
	v := d.now
	if item.Ignored || v.Size == 0 || v.Size > smallFile || v.keptAs() != 0 || e.copies.files == 0 || !e.copies.take(v.Size) {
		return
	}
	s := see(d.nowPath)
	if s.file == nil {
		return
	}
	defer s.file.Close()
	rec := record{Op: opLook, After: s.Entry}
	rec.After.Digest = v.Digest
	if v.has(s.Entry) && e.snapshot(&rec, s.file, d.nowPath) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.log.add(&rec)
	}
}
