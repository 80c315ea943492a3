package undo

import (
	"maps"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
)

// walk gathers a span's differences.
type walk struct {
	*span
	found []difference
	// inside holds the directories that are being walked.
	inside map[*file]bool
}

// dirs compares the directory that was at a path with the one that is. Either may be nil.
// One that was removed and made again is taken for the same.
func (w *walk) dirs(then, now *file, above difference) {
	if w.inside[then] {
		then = nil
	}
	var thenSlots, nowSlots map[string]*slot
	if then != nil {
		thenSlots, w.inside[then] = then.dir.entries, true
		defer delete(w.inside, then)
	}
	if now != nil {
		nowSlots = now.dir.entries
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(thenSlots)), maps.Keys(nowSlots))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		d := difference{thenPath: above.thenPath + "/" + name, nowPath: above.nowPath + "/" + name, vacant: above.vacant, doomed: above.doomed, repo: above.repo}
		d.net = w.netOf(nowSlots[name], d.nowPath)
		if old := thenSlots[name]; old != nil && old != nowSlots[name] {
			was := w.netOf(old, d.thenPath)
			if was.then != nil {
				d.then, d.time, d.command = was.then, was.time, was.command
			}
			d.broken = d.broken || was.broken && was.then != nil
		}
		ghost := w.ghost(nowSlots[name])
		if ghost == nil {
			ghost = w.ghost(thenSlots[name])
		}
		w.entry(d, name, ghost)
	}
}

// entry takes in one name, and all below it.
func (w *walk) entry(d difference, name string, ghost *version) {
	picked := w.picks.has(d.thenPath) || !d.vacant && w.picks.has(d.nowPath)
	// An undo that was interrupted leaves its temporary names, and directories that it has opened.
	picked = picked || d.halfway && strings.HasPrefix(name, changes.TemporaryPrefix)
	opened := d.halfway && d.then.isDir() && d.now.isDir() && d.then.Mode != d.now.Mode
	if !picked && !w.picks.leads(d.thenPath) && !w.picks.leads(d.nowPath) {
		return
	}
	thenMoved, nowMoved := picked && w.moved(d.then), picked && w.moved(d.now)
	d.leaves = nowMoved
	if thenMoved {
		d.from = w.nowAt[d.then.file].path
	}
	d.changed = opened || picked && (thenMoved || nowMoved || w.differs(d))
	if d.repo == nil && (isGitDir(d.then, name) || isGitDir(d.now, name)) {
		d.repo = &repo{path: d.thenPath, existed: d.then.isDir() || !picked}
	}
	if !d.then.isDir() && !d.now.isDir() && ghost == nil {
		if d.changed || picked && d.now != nil && (d.doomed || d.thenPath != d.nowPath || d.now.file.shared) {
			w.found = append(w.found, d)
		}
		return
	}
	mark := len(w.found)
	w.found = append(w.found, d)
	if thenMoved {
		w.dirs(d.then.file, d.then.file, difference{thenPath: d.thenPath, nowPath: d.from, repo: d.repo})
	}
	var then, now *file
	if d.then.isDir() && !thenMoved {
		then = d.then.file
	} else if d.then == nil && ghost != nil {
		then = ghost.file
	}
	if d.now.isDir() && !nowMoved {
		now = d.now.file
	}
	inner := len(w.found)
	below := d
	below.doomed = d.then == nil
	below.vacant = d.vacant || now == nil && d.now != nil
	w.dirs(then, now, below)
	w.conclude(mark, inner, picked, ghost)
}

// conclude settles a directory by what has been found in it, from inner on.
func (w *walk) conclude(mark, inner int, picked bool, ghost *version) {
	d := &w.found[mark]
	needed := slices.ContainsFunc(w.found[inner:], func(d difference) bool { return d.then != nil })
	switch {
	case d.then.isDir() && (d.now.isDir() || picked):
	case d.then.isDir():
		d.changed = needed
	case !needed:
	case d.then != nil:
		// A file was here, and the directory that has taken its place has had one of the user's.
		d.broken = true
		for i := inner; i < len(w.found); i++ {
			w.found[i].then, w.found[i].from = nil, ""
			w.found[i].changed = w.found[i].now != nil
		}
	case d.now.isDir() && !d.leaves:
		d.then, d.changed = d.now, false
	default:
		d.then, d.changed = ghost, true
	}
	if !d.changed && len(w.found) == mark+1 && d.thenPath == d.nowPath {
		w.found = w.found[:mark]
	}
}

func (s *span) differs(d difference) bool {
	if d.then.isDir() && d.now.isDir() && d.then.file != d.now.file {
		return true
	}
	return !s.same(d.then, d.now, d.nowPath)
}
