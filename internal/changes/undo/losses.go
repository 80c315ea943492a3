package undo

import (
	"cmp"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/loss"
	"agent-supervisor/internal/safefs"
)

// maxMovedTo bounds the directories that are followed into ignored ones.
const maxMovedTo = 64

// concernsUser picks the changes that bear on the user's files. These are few, so
// that what became of each is usually seen whole, however much else the unit did.
func (e *ending) concernsUser(h *history, rec *record) bool {
	counts := func(dir string) bool {
		return !e.ignored.Dir(dir).Ignored || slices.ContainsFunc(e.movedTo, func(to string) bool { return safefs.Within(to, dir) })
	}
	users := func(file changes.Entry, own flags, name string) bool {
		isUsers := file.Kind != changes.Absent && file.Kind != changes.Directory && !rec.has(own) && rec.Git == 0
		return name != "" && (isUsers && counts(path.Dir(name)) || h.lookUp(name, latest) != nil)
	}
	if rec.Moved.Kind == changes.Directory && counts(rec.From) {
		if !counts(rec.Path) && len(e.movedTo) < maxMovedTo {
			e.movedTo = append(e.movedTo, rec.Path)
		}
		return true
	}
	return users(rec.Before, isOwn, rec.Path) || users(rec.Moved, movesOwn, rec.From)
}

func (e *ending) noteLosses(part *span, whole bool) {
	part.items(func(item *changes.Item, d *difference) {
		kind := item.Before.Kind
		if item.Status != changes.Renamed && (kind == changes.Regular || kind == changes.Symlink) && e.wasUsers(d.then) {
			e.noteLoss(part, d, whole)
		}
	})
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
