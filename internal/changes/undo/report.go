package undo

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/loss"
	"agent-supervisor/internal/git/ignore"
)

// maxSlots bounds the part of a history that the supervisor has in memory.
const maxSlots = 1 << 15

// inParts reads the log, and compares the start and the end of one bounded part after another.
// A path that changes in several parts is told of in each.
func (s *store) inParts(each func(*record), compare func(*span)) error {
	p, err := s.newPast()
	if err != nil {
		return err
	}
	defer p.close()
	// Enough to tell which of a build's files have stayed the same.
	p.budget = 16 << 20
	_, err = s.read(0, func(rec *record) error {
		if each != nil {
			each(rec)
		}
		if rec.isChange() && len(p.announced) == 0 && p.slots+p.turns >= 2*maxSlots {
			compare(&span{past: p, to: present})
			next := newHistory()
			next.steps, next.commands = append(next.steps, &stepInfo{flags: p.steps[p.step()].flags}), p.commands
			p.history = next
		}
		return p.take(rec)
	})
	if err == nil {
		compare(&span{past: p, to: present})
	}
	return err
}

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
	err = errors.Join(err, r.inParts(nil, e.takeIn))
	for _, common := range before.repos {
		err = errors.Join(err, e.judge.Repository(common))
	}
	events, judgeErr := e.judge.Events()
	report.Changes, report.Events = e.tally.Sum(), append(report.Events, events...)
	report.Changes.Approximate = e.parts > 1 && e.overlaps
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
	parts  int
	// overlaps says that a path may have been counted in two parts.
	overlaps bool
}

func (e *ending) takeIn(part *span) {
	e.parts++
	part.items(func(item *changes.Item, d *difference) {
		item.Before, item.After = e.lazily(part, d.then, item.Before), e.lazily(part, d.now, item.After)
		item.Rate(string(e.Workspace), e.ignored)
		e.count(item, d)
		if item.Status == changes.Renamed {
			return
		}
		if item.After.Kind == changes.Regular {
			e.judge.Added(d.nowPath, item.After.Size)
			e.keepLast(item, d)
		}
		if old := item.Before; (old.Kind == changes.Regular || old.Kind == changes.Symlink) && e.wasUsers(d.then) {
			e.noteLoss(part, item, d)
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

// count leaves out what an earlier part has counted.
func (e *ending) count(item *changes.Item, d *difference) {
	isFile := item.Type != string(changes.Directory)
	own := isFile && item.Before.Kind != changes.Absent && d.then != nil && d.then.content.own
	switch {
	case !own:
		e.tally.Add(item)
	case item.Status == changes.Deleted && e.tally.Added > 0:
		e.tally.Added--
	}
	e.overlaps = e.overlaps || own || e.tally.Added > 0 && e.tally.Deleted > 0
}

// wasUsers says whether a version is known not to be the unit's.
func (e *ending) wasUsers(v *version) bool {
	return !v.content.own && (!e.facts.forgot || v.Born != 0 && v.Born < e.unit.Started.UnixNano() || v.Modified < e.unit.Started.UnixNano() && v.Born == 0)
}

func (e *ending) noteLoss(part *span, item *changes.Item, d *difference) {
	old := d.then
	if d.now != nil && part.sameContent(old, d.now, d.nowPath) || len(old.file.slots) > 0 && old.file.now.content == old.content {
		return // Only its mode has changed, or it has another name.
	}
	lost := loss.File{Path: d.thenPath, Size: old.Size, Modified: old.Modified, Mode: old.Bits | old.Mode}
	if d.command != nil {
		lost.Command = d.command.argv
	}
	if d.now != nil {
		lost.Now = d.nowPath
	} else if len(old.file.slots) > 0 {
		lost.Now = old.file.slots[0].path()
	} else if e.parts > 1 && part.look(d.thenPath).Kind != changes.Absent {
		lost.Now = d.thenPath
	}
	if lost.Now == "" && old.Links == 1 {
		e.report.Held += old.Size
	}
	kept, target := e.path(keptName(old.keptAs())), string(item.Before.Target)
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
