package undo

import (
	"cmp"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// history is what a log says of the host's files. It knows only the names that the log mentions.
type history struct {
	root  *file
	steps []*stepInfo
	// files holds those that are no directories, for as long as they can turn up again.
	files map[safefs.ID]*file
	// announced holds the changes whose outcome is still to come, and unsettled the files that may still be written.
	announced map[uint64]*record
	unsettled map[*file]bool
	// spare is a record that can be used again.
	spare    *record
	commands map[uint64]*command
	// wanted picks the changes to take in, unless it is nil.
	wanted func(*record) bool
	// onEnd is told of the end of each step, with the slots that it changed.
	onEnd   func(*stepInfo, []touch)
	touched []touch
	// slots, turns and changes count them, and serial is the highest of the log.
	slots, turns, changes int
	serial                uint64
	// movesDirs says that a directory was renamed.
	movesDirs bool
	// change is the one that is being taken in, and way the directories that lead to its path.
	change *record
	way    []*file
}

// stepInfo is one step of a history.
type stepInfo struct {
	flags        flags
	began, ended int64
	// turns counts those that it has. One without any has changed nothing.
	turns int
}

type command struct{ argv []string }

// touch is a command's change to a slot.
type touch struct {
	*slot
	by *command
}

// slot is a name in a directory.
type slot struct {
	dir  *file
	name string
	// now is nil if nothing is there.
	now   *version
	turns []turn
}

// turn is what one step did to a slot. Where a turn does not begin with the
// version that the one before it left, the host has been there in between.
type turn struct {
	step          int
	before, after *version
	time          int64
	command       *command
}

// file is an inode.
type file struct {
	now *version
	// slots are those that hold it now, and home is the last one that it came to.
	slots []*slot
	home  *slot
	kept  []keptFile
	// edits are the turns in which it changed while it stayed where it was.
	edits []turn
	// shared says that it has been seen with several names, and elsewhere that the log did not have them all.
	shared, elsewhere bool
	// remover is the command that last took a name from it.
	remover *command
	dir     *directory
}

// keptFile names a file of the store: a link to the inode, or a copy of some content.
type keptFile struct {
	serial  uint64
	content *content
}

// directory is the part of a file that only a directory has.
type directory struct {
	entries map[string]*slot
	// times holds its mtime before each step that changed its entries.
	times []dirTime
	// git says that it is a repository's, and hosts that the user has had a file in or below it.
	git, hosts bool
	// born is the step that made it, or zero.
	born int
}

type dirTime struct {
	step     int
	modified int64
}

// version is a file as it was for some time. Its Bits are zero for a directory that the log has only passed through.
type version struct {
	changes.Entry
	file    *file
	content *content
	// unsettled says that the Entry is from before the last write. Then previous is the version that was opened.
	unsettled bool
	previous  *version
	// step is the one that opened it.
	step int
}

// content is shared by the versions that differ only in their modes and times.
type content struct {
	own    bool
	digest string
}

func (v *version) isDir() bool { return v != nil && v.Kind == changes.Directory }

func (v *version) entry() changes.Entry {
	if v == nil {
		return changes.Entry{}
	}
	return v.Entry
}

func newHistory() *history {
	h := &history{
		files: map[safefs.ID]*file{}, announced: map[uint64]*record{}, unsettled: map[*file]bool{}, commands: map[uint64]*command{},
		steps: []*stepInfo{{ended: 1}},
	}
	h.root = h.newVersion(changes.Entry{Kind: changes.Directory}, false).file
	return h
}

// step is the index of the latest. The first stands for the start.
func (h *history) step() int { return len(h.steps) - 1 }

// weight grows with the memory that the history takes.
func (h *history) weight() int { return h.slots + h.turns + h.changes/8 }

// newVersion is the first of a file.
func (h *history) newVersion(e changes.Entry, own bool) *version {
	f := &file{}
	f.now = &version{Entry: e, file: f, content: &content{own: own}, step: h.step()}
	if e.Kind == changes.Directory {
		f.dir = &directory{entries: map[string]*slot{}}
	} else {
		h.files[e.ID()] = f
	}
	return f.now
}

// find returns the slot of a path, and makes those on the way to it.
func (h *history) find(path string, git int) *slot {
	dir, length := h.root, 0
	h.way = h.way[:0]
	for {
		name, _, deeper := strings.Cut(path[length+1:], "/")
		s := dir.dir.entries[name]
		if s == nil {
			s = &slot{dir: dir, name: strings.Clone(name)}
			dir.dir.entries[s.name] = s
			h.slots++
		}
		if length += 1 + len(name); !deeper {
			return s
		}
		if !s.now.isDir() {
			s.hold(h.newVersion(changes.Entry{Kind: changes.Directory}, false))
		}
		dir = s.now.file
		dir.dir.git = dir.dir.git || length == git
		h.way = append(h.way, dir)
	}
}

// hold puts a version in the slot, or empties it.
func (s *slot) hold(v *version) {
	if s.now != nil && (v == nil || v.file != s.now.file) {
		f := s.now.file
		f.slots = slices.DeleteFunc(f.slots, func(other *slot) bool { return other == s })
	}
	if v != nil && (s.now == nil || v.file != s.now.file) {
		v.file.slots, v.file.home = append(v.file.slots, s), s
	}
	s.now = v
}

// path is where the slot is now or, in a directory that is gone, where it last was.
func (s *slot) path() string {
	var names []string
	for ; s != nil && len(names) <= maxDepth; s = s.dir.home {
		names = append(names, s.name)
	}
	slices.Reverse(names)
	return "/" + strings.Join(names, "/")
}

// maxDepth ends a climb among dead directories, each of which may have last been in the other.
const maxDepth = 1 << 16

// same says whether a look has found the version as it was left.
func (v *version) same(e changes.Entry) bool {
	if v.Kind == changes.Directory {
		return v.Bits == 0 || v.Mode == e.Mode
	}
	return v.unsettled || v.Alike(e) && v.Modified == e.Modified
}

// observe takes in what a slot was found to hold, and returns that. Whatever is new there is the host's doing.
func (h *history) observe(s *slot, e changes.Entry) *version {
	var v *version
	switch {
	case e.Kind == changes.Absent:
	case e.Kind == changes.Directory && s.now.isDir():
		v = s.now.file.observe(e)
	case e.Kind != changes.Directory && h.files[e.ID()] != nil:
		f := h.files[e.ID()]
		if len(s.turns) == 0 && s.now == nil {
			s.turns = slices.Clone(f.edits) // It has changed under another name.
		}
		v = f.observe(e)
	default:
		v = h.newVersion(e, h.change.has(isOwn) && e == h.change.Before || h.change.has(movesOwn) && e == h.change.Moved)
	}
	s.hold(v)
	if v != nil && !v.isDir() && e.Links > 1 {
		v.file.shared = true
		v.file.elsewhere = v.file.elsewhere || len(v.file.slots) < int(e.Links)
	}
	if v != nil && !v.isDir() && !v.content.own {
		for _, dir := range h.way {
			dir.dir.hosts = true
		}
	}
	return v
}

func (f *file) observe(e changes.Entry) *version {
	if f.now.same(e) {
		e.Digest = cmp.Or(e.Digest, f.now.Digest)
		f.now.Entry = e
		return f.now
	}
	v := &version{Entry: e, file: f, content: f.now.content}
	if e.Size != f.now.Size || e.Modified != f.now.Modified {
		v.content = &content{}
	}
	f.now = v
	for _, s := range f.slots {
		s.now = v
	}
	return v
}

// turn has the step in hand put a version in a slot, or empty it.
func (h *history) turn(s *slot, after *version) {
	t := turn{step: h.step(), before: s.now, after: after, time: h.change.Time, command: h.commands[h.change.Command]}
	s.hold(after)
	if h.onEnd != nil {
		h.touched = append(h.touched, touch{s, t.command})
	}
	info := h.steps[t.step]
	last := len(s.turns) - 1
	// A directory that came and went is remembered for what the user had in it.
	if last >= 0 && s.turns[last].step == t.step && s.turns[last].after == t.before && (!t.before.isDir() || !t.before.file.dir.hosts) {
		if t.before == nil && s.turns[last].before != nil || t.command == nil {
			t.command = s.turns[last].command // That is the last to destroy something.
		}
		t.before, t.time = s.turns[last].before, s.turns[last].time
		s.turns = s.turns[:last]
		info.turns--
		h.turns--
	}
	if t.before != t.after {
		s.turns = append(s.turns, t)
		info.turns++
		h.turns++
	} else if after == nil && len(s.turns) == 0 {
		delete(s.dir.dir.entries, s.name)
		h.slots--
	}
}

// edit has the step in hand change a file, under all its names.
func (h *history) edit(v *version) {
	f := v.file
	if f.shared {
		f.edits = append(f.edits, turn{step: h.step(), before: f.now, after: v, time: h.change.Time, command: h.commands[h.change.Command]})
	}
	f.now = v
	for _, s := range f.slots {
		h.turn(s, v)
	}
}
