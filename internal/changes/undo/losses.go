package undo

import (
	"cmp"
	"hash/maphash"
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
	if e.isPlainDeletion(h, rec) {
		if rec.Git == 0 && counts(path.Dir(rec.Path)) && e.wasUsers(rec.Before) {
			e.tell(loss.File{Path: rec.Path, Now: e.refilled(rec.Path)}, rec.Before, rec.Serial, h.commands[rec.Command])
		}
		return false
	}
	return users(rec.Before, isOwn, rec.Path) || users(rec.Moved, movesOwn, rec.From)
}

func (e *ending) noteLosses(part *span) {
	part.items(func(item *changes.Item, d *difference) {
		kind := item.Before.Kind
		if item.Status != changes.Renamed && (kind == changes.Regular || kind == changes.Symlink) && !d.then.content.own && e.wasUsers(d.then.Entry) {
			e.noteLoss(part, d)
		}
	})
}

// wasUsers says whether a file of which the recorder knew nothing is sure not to be the unit's.
func (e *ending) wasUsers(file changes.Entry) bool {
	return !e.facts.forgot || cmp.Or(file.Born, file.Changed) < e.unit.Started.UnixNano()
}

// refilled returns a path whose file was deleted if something is there again, and else "".
func (e *ending) refilled(name string) string {
	if !e.deleted[maphash.String(e.seed, name)] {
		if _, err := os.Lstat(name); err == nil {
			return name
		}
	}
	return ""
}

func (e *ending) noteLoss(part *span, d *difference) {
	old, by := d.then, d.command
	if d.now != nil && part.sameContent(old, d.now, d.nowPath) || len(old.file.slots) > 0 && old.file.now.content == old.content {
		return // Only its mode has changed, or it has another name.
	}
	lost := loss.File{Path: d.thenPath}
	switch {
	case d.now != nil:
		lost.Now = d.nowPath
	case len(old.file.slots) > 0:
		lost.Now = old.file.slots[0].path()
	default:
		// It may have come back in another part, or in a directory that was made anew, which this one does not follow.
		lost.Now = e.refilled(d.thenPath)
	}
	if d.now == nil && old.file.home.path() != d.nowPath {
		by = cmp.Or(old.file.remover, by) // It had been moved by then.
	}
	e.tell(lost, old.Entry, old.keptAs(), by)
}

// tell gives the judge a file, whose content a record has kept.
func (e *ending) tell(lost loss.File, old changes.Entry, serial uint64, by *command) {
	if old.Kind != changes.Regular && old.Kind != changes.Symlink {
		return
	}
	lost.Size, lost.Modified, lost.Mode = old.Size, old.Modified, old.Bits|old.Mode
	if by != nil {
		lost.Command = by.argv
	}
	target := string(old.Target)
	lost.Open = func() (io.ReadCloser, error) {
		if target != "" {
			return io.NopCloser(strings.NewReader(target)), nil
		}
		return os.Open(e.path(keptName(serial)))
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
