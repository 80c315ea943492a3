package undo

import (
	"cmp"
	"hash/maphash"
	"os"
	"path"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

const (
	// manyChanges is the number past which a run's plainest changes are counted as they come.
	manyChanges = 2000
	// maxDeleted bounds the paths that are remembered to have been deleted.
	maxDeleted = 100_000
)

// needsHistory counts at once the changes that come in thousands: those in ignored directories,
// and deletions of files that the unit has not touched before. It is true of the others.
func (e *ending) needsHistory(h *history, rec *record) bool {
	if e.serial < manyChanges {
		return true
	}
	if rec.Git > 0 || rec.Path == "" {
		return false
	}
	ignored := e.ignored.Dir(path.Dir(rec.Path)).Ignored && (rec.From == "" || e.ignored.Dir(path.Dir(rec.From)).Ignored)
	isFile := rec.Before.Kind != changes.Absent && rec.Before.Kind != changes.Directory
	if !ignored && !e.isPlainDeletion(h, rec) {
		return true
	}
	var before, after changes.Entry
	switch {
	case rec.Op == opCreate && !rec.has(makesDir):
		after.Kind = changes.Regular
	case rec.Op == opWrite:
		before, after = rec.Before, rec.Before
	case isFile && rec.destroys():
		before = rec.Before
	default:
		return false
	}
	item := changes.NewItem(e.show(rec.Path), changes.Side{Entry: before}, changes.Side{Entry: after})
	item.Ignored = ignored || e.ignored.Ignored(rec.Path)
	e.add(&item, rec.Path, rec.has(isOwn))
	return false
}

// isPlainDeletion says whether a change of a long run deletes a file of which a history has nothing.
func (e *ending) isPlainDeletion(h *history, rec *record) bool {
	return e.serial >= manyChanges && rec.Op == opRemove && rec.has(isKept) && !rec.has(isOwn) && rec.Before.Links == 1 &&
		!h.movesDirs && h.lookUp(rec.Path, latest) == nil
}

// count tallies a part of the history.
func (e *ending) count(part *span) {
	part.items(func(item *changes.Item, d *difference) {
		item.Before, item.After = e.lazily(part, d.then, item.Before), e.lazily(part, d.now, item.After)
		item.Rate(string(e.Workspace), e.ignored)
		e.add(item, cmp.Or(d.thenPath, string(e.Workspace)), d.then != nil && d.then.content.own)
		if item.Status != changes.Renamed && item.After.Kind == changes.Regular {
			e.judge.Added(d.nowPath, item.After.Size)
			e.keepLast(item, d)
		}
	})
}

// add counts a file, less what has been counted of it before. Own says that the unit wrote what was there.
func (e *ending) add(item *changes.Item, name string, own bool) {
	was := item.Before.Kind != changes.Absent && item.Before.Kind != changes.Directory
	key := maphash.String(e.seed, name)
	switch {
	case was && own:
		if item.Status == changes.Deleted && e.tally.Added > 0 {
			e.tally.Added--
		}
		e.tally.Approximate = true
		return
	case item.Status == changes.Added && e.deleted[key] && item.After.Kind != changes.Directory:
		delete(e.deleted, key)
		e.tally.Replace(item)
		return
	case item.Status == changes.Deleted && was && len(e.deleted) < maxDeleted:
		e.deleted[key] = true
	case item.Status == changes.Added && len(e.deleted) == maxDeleted:
		e.tally.Approximate = true
	}
	e.tally.Add(item)
	if !was || item.Status == changes.Renamed {
		return
	}
	e.suspects = e.suspects || !e.ignored.Dir(path.Dir(name)).Ignored
	if item.Status == changes.Deleted && item.Before.Links == 1 {
		e.report.Held += item.Before.Size
	}
}

// lazily finds content only for a manifest, since that is all that a rating reads.
func (e *ending) lazily(part *span, v *version, side changes.Side) changes.Side {
	if v != nil && v.file.home != nil && strings.HasSuffix(v.file.home.name, ".json") && !e.ignored.Ignored(v.file.home.path()) {
		return part.sideOf(v, side)
	}
	return side
}

// keepLast copies a file as the unit has left it, so that its diff outlasts the host's later changes.
func (e *ending) keepLast(item *changes.Item, d *difference) {
	v := d.now
	if item.Ignored || v.Size == 0 || v.Size > smallFile || v.keptAs() != 0 || e.copies.files == 0 || !e.copies.take(v.Size) {
		return
	}
	s := see(d.nowPath)
	defer s.close()
	rec := record{Op: opLook, After: s.Entry}
	rec.After.Digest = v.Digest
	if v.has(s.Entry) && !e.holdsSecret(s) && e.snapshot(&rec, s, d.nowPath) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.log.add(&rec)
	}
}

// holdsSecret keeps the run's secrets out of a copy that no undo needs. In doubt, it is true.
func (e *ending) holdsSecret(s sight) bool {
	if e.redact == nil {
		return false
	}
	var content []byte
	err := s.read(func(file *os.File) (err error) {
		content, _, err = safefs.ReadOpen(file, smallFile)
		return err
	})
	return err != nil || e.redact(string(content)) != string(content)
}
