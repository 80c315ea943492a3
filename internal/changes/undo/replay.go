package undo

import (
	"cmp"
	"strings"

	"agent-supervisor/internal/changes"
)

// take adds a record to the history.
func (h *history) take(rec *record) error {
	if rec.Op != opCommand {
		h.serial = max(h.serial, rec.Serial)
	}
	switch rec.Op {
	case opBegin:
		h.end(0)
		h.steps = append(h.steps, &stepInfo{flags: rec.Flags, began: rec.Time})
		clear(h.commands)
	case opEnd:
		h.steps[h.step()].flags |= rec.Flags & isFinished
		h.end(rec.Time)
		if rec.has(isLast) {
			clear(h.announced)
			clear(h.unsettled)
		}
	case opCommand:
		h.commands[rec.Serial] = &command{strings.Split(rec.Argv, "\x00")}
	case opCreate, opRemove, opRename, opWrite, opAlter:
		if h.spare == nil {
			h.spare = new(record)
		}
		*h.spare = *rec
		h.announced[rec.Serial], h.spare = h.spare, nil
	case opMade:
		h.change = h.announced[rec.Serial]
		if h.change != nil && (h.wanted == nil || h.wanted(h.change)) {
			h.change.Flags |= rec.Flags
			h.make(h.change, rec.After)
		}
		h.spare = h.change
		delete(h.announced, rec.Serial)
	case opFailed:
		delete(h.announced, rec.Serial)
	case opLook:
		h.settle(rec)
	}
	return nil
}

func (h *history) end(time int64) {
	info := h.steps[h.step()]
	if info.ended != 0 {
		return
	}
	info.ended = max(time, info.began)
	if h.onEnd != nil {
		h.onEnd(info, h.touched)
		h.touched = h.touched[:0]
	}
}

// make takes in a change that has been made.
func (h *history) make(c *record, after changes.Entry) {
	h.changes++
	if c.Path == "" {
		if f := h.files[c.Before.ID()]; f != nil {
			h.alter(f.observe(c.Before), after)
		}
		return
	}
	var from *slot
	var moved *version
	if c.From != "" {
		from = h.find(c.From, 0)
		moved = h.observe(from, c.Moved)
		h.noteTime(from.dir, c.FromDirTime)
	}
	s := h.find(c.Path, c.Git)
	before := h.observe(s, c.Before)
	if c.Op == opWrite || c.Op == opAlter {
		h.alter(before, after)
		return
	}
	h.noteTime(s.dir, c.DirTime)
	h.noteKept(c, before)
	if moved == nil && c.Op != opRemove {
		moved = h.arrive(after)
	}
	if moved != nil && moved.ID() == after.ID() {
		moved.Changed, moved.Links = after.Changed, after.Links
		moved.Digest = cmp.Or(after.Digest, moved.Digest)
	}
	h.turn(s, moved)
	if moved != nil && len(moved.file.slots) > 1 && c.Op == opCreate {
		moved.file.shared = true
	}
	switch {
	case c.Op != opRename || from == nil:
	case c.has(isExchange):
		h.turn(from, before)
	default:
		h.turn(from, nil)
	}
	h.movesDirs = h.movesDirs || c.Op == opRename && (moved.isDir() || before.isDir())
	if before != nil && c.destroys() {
		h.bury(before.file)
	}
}

// arrive returns the version of a file that has no other name yet.
func (h *history) arrive(e changes.Entry) *version {
	if e.Kind == changes.Absent {
		return nil
	}
	var v *version
	if f := h.files[e.ID()]; f != nil && h.change.Moved.Links > 0 {
		v = f.observe(e)
	} else {
		v = h.newVersion(e, true)
		if v.isDir() {
			v.file.dir.born = h.step()
		}
		v.unsettled = e.Kind == changes.Regular && h.change.Op == opCreate
	}
	v.content.digest = cmp.Or(e.Digest, v.content.digest)
	if v.unsettled {
		h.unsettled[v.file] = true
	}
	return v
}

// alter takes in a write, or a change of mode or times.
func (h *history) alter(before *version, after changes.Entry) {
	h.noteKept(h.change, before)
	if before.isDir() {
		h.noteTime(before.file, before.Modified)
	}
	switch f := before.file; {
	case h.change.Op == opWrite && before.unsettled && before.step == h.step():
	case h.change.Op == opWrite:
		h.unsettled[f] = true
		h.edit(&version{Entry: before.Entry, file: f, content: &content{own: true}, unsettled: true, previous: before, step: h.step()})
		f.now.Digest = ""
	case after.ID() != before.ID():
	case before.unsettled || before.Mode == after.Mode && before.Bits == after.Bits && before.Modified == after.Modified && before.GID == after.GID && before.UID == after.UID:
		after.Digest = before.Digest
		before.Entry = after
	case h.unsettled[f] && (after.Size != before.Size || h.change.has(isOpen) && after.Modified != before.Modified):
		// It is open, and may have been written meanwhile.
		h.edit(&version{Entry: after, file: f, content: &content{own: true}})
	default:
		after.Digest = before.Digest
		h.edit(&version{Entry: after, file: f, content: before.content})
	}
}

// settle takes in what a file looked like once it was written.
func (h *history) settle(look *record) {
	f := h.files[look.After.ID()]
	if f == nil {
		return
	}
	v := f.now
	if v.unsettled && v.previous != nil && !v.previous.unsettled && look.After.Untouched(v.previous.Entry) {
		h.change = &record{}
		h.edit(v.previous) // It was only opened.
	}
	v.unsettled, v.previous = v.unsettled && v == f.now, nil
	if v = f.now; v.same(look.After) {
		v.Entry, v.unsettled = look.After, false
		v.content.digest = look.After.Digest
		h.noteKept(look, v)
	}
	if !look.has(isOpen) {
		delete(h.unsettled, f)
	} else {
		h.unsettled[f] = true
	}
}

func (h *history) noteKept(rec *record, v *version) {
	if rec.has(isKept) && v != nil {
		v.file.kept = append(v.file.kept, keptFile{rec.Serial, v.content})
	}
}

func (h *history) noteTime(f *file, modified int64) {
	dir := f.dir
	if last := len(dir.times) - 1; modified != 0 && (last < 0 || dir.times[last].step != h.step()) {
		dir.times = append(dir.times, dirTime{h.step(), modified})
	}
}

// bury is for a file that has lost a name.
func (h *history) bury(f *file) {
	f.remover = h.commands[h.change.Command]
	if f.dir != nil {
		// It was empty, so the host has removed whatever the log has not.
		for _, s := range f.dir.entries {
			s.hold(nil)
		}
	} else if len(f.slots) == 0 && h.change.Before.Links == 1 {
		delete(h.unsettled, f)
		if len(f.kept) == 0 {
			delete(h.files, f.now.ID())
		}
	}
}
