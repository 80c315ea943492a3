package undo

import (
	"math"
	"slices"
	"sort"
	"strings"

	"agent-supervisor/internal/changes"
)

// present stands for the step that has not been yet.
const present = math.MaxInt

// span compares the files after one step, then, with those after a later one, now.
type span struct {
	*past
	from, to int
	// picks, unless it is nil, says which paths to compare.
	picks *picks
	// thenAt and nowAt locate the directories, if any has moved.
	thenAt, nowAt map[*file]place
}

type place struct {
	slot *slot
	path string
}

// net is what a span did to a slot.
type net struct {
	then, now *version
	// broken says that the host changed the slot between two of the turns.
	broken bool
	// halfway says that the last of them was that of an undo which was interrupted.
	halfway bool
	time    int64
	command *command
}

// difference is a path that a span has changed, or a directory on the way to one.
type difference struct {
	net
	thenPath, nowPath string
	// from is where then's directory is now, and leaves says that now's was elsewhere.
	from   string
	leaves bool
	// vacant says that there is no nowPath, since its directory has been moved or replaced.
	vacant bool
	// doomed says that its directory was not there then.
	doomed bool
	// changed is false for a directory on the way, and for a file that only its directory has moved.
	changed bool
	// repo is the git directory that holds the path, as it was called then.
	repo *repo
}

// repo is a git directory that a span has met.
type repo struct {
	path string
	// existed says that it was there then.
	existed bool
}

// netOf leaves out each run of turns that ends where it began, such as that of a
// lock file. What the host did before or after such a run is then no matter.
func (s *span) netOf(at *slot, path string) (n net) {
	if at == nil {
		return n
	}
	first := sort.Search(len(at.turns), func(i int) bool { return at.turns[i].step > s.from })
	end := sort.Search(len(at.turns), func(i int) bool { return at.turns[i].step > s.to })
	last := at.now
	if end < len(at.turns) {
		last = at.turns[end].before
	}
	n.then, n.now = last, last
	runs := 0
	for turns := at.turns[first:end]; len(turns) > 0; {
		size := 1
		for size < len(turns) && s.alike(turns[size-1].after, turns[size].before, path) {
			size++
		}
		run := turns[:size]
		turns = turns[size:]
		// What the unit changed and an undo restored is still the version to go back to, once force has overridden the host's.
		overridden := len(turns) > 0 && s.forced(turns[0]) && s.steps[run[0].step].flags&isUndo == 0 && s.steps[run[size-1].step].flags&isUndo != 0
		if !overridden && s.same(run[0].before, run[size-1].after, path) {
			continue
		}
		if runs++; runs == 1 {
			n.then, n.time = run[0].before, run[0].time
		}
		n.now, n.command = run[size-1].after, run[size-1].command
		n.halfway = s.steps[run[size-1].step].flags&(isUndo|isFinished) == isUndo
		n.broken = runs > 1 && !slices.ContainsFunc(run, s.forced)
	}
	if last.isDir() && (!n.now.isDir() || n.now.file != last.file) {
		// The host has made a directory here, and the unit has worked in it.
		n.now, n.broken = last, n.broken || n.then != nil && !n.then.isDir()
		if n.then == nil {
			n.then = last
		}
	}
	return n
}

func (s *span) forced(t turn) bool { return s.steps[t.step].flags&isForced != 0 }

// ghost returns a directory that came and went within the span, and in which the user had a file.
func (s *span) ghost(at *slot) *version {
	if at == nil {
		return nil
	}
	for _, t := range at.turns {
		if !t.before.isDir() || t.step > s.to {
			continue
		}
		if f := t.before.file; f.dir.hosts && f.dir.born > s.from && f.home == at && len(f.slots) == 0 {
			return t.before
		}
	}
	return nil
}

// locate finds each directory of one side.
func (s *span) locate(found map[*file]place, dir *file, path string, side func(net) *version) {
	for name, at := range dir.dir.entries {
		mayBeDir := at.now.isDir() || slices.ContainsFunc(at.turns, func(t turn) bool { return t.before.isDir() })
		if !mayBeDir {
			continue
		}
		below := path + "/" + name
		if v := side(s.netOf(at, below)); v.isDir() && found[v.file].slot == nil {
			found[v.file] = place{at, below}
			s.locate(found, v.file, below, side)
		}
	}
}

func (s *span) moved(v *version) bool {
	if !v.isDir() {
		return false
	}
	then, now := s.thenAt[v.file], s.nowAt[v.file]
	return then.slot != nil && now.slot != nil && then.slot != now.slot && (s.picks.has(then.path) || s.picks.has(now.path))
}

func (s *span) locateDirs() {
	if s.movesDirs && s.thenAt == nil {
		s.thenAt, s.nowAt = map[*file]place{}, map[*file]place{}
		s.locate(s.thenAt, s.root, "", func(n net) *version { return n.then })
		s.locate(s.nowAt, s.root, "", func(n net) *version { return n.now })
	}
}

// differences has each directory before what is in it.
func (s *span) differences() []difference {
	s.locateDirs()
	w := walk{span: s, inside: map[*file]bool{}}
	w.dirs(s.root, s.root, difference{})
	return w.found
}

func isGitDir(v *version, name string) bool {
	return v.isDir() && (v.file.dir.git || strings.EqualFold(name, ".git"))
}

// modifiedThen is the mtime that a directory had at the start of the span.
func (s *span) modifiedThen(v *version) int64 {
	times := v.file.dir.times
	if i := sort.Search(len(times), func(i int) bool { return times[i].step > s.from }); i < len(times) && v.Kind == changes.Directory {
		return times[i].modified
	}
	return v.Modified
}
