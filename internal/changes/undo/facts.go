package undo

import (
	"hash/maphash"
	"time"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// fact is what the recorder knows of one version of a file.
type fact struct {
	// step is the one in which its content was written.
	step  uint32
	known bool
	// own says that the unit wrote the content, and born that it made the file too, in that step.
	own, born bool
	// copied says that the store has a copy of it.
	copied bool
	// passing says that it is the unit's own and began in this step, so that no undo can ask for it.
	passing bool
	// writing says that this step has a record of the file's being written, which still goes on.
	writing bool
}

// maxFacts is how many of the latest facts are sure to be remembered.
const maxFacts = 100_000

// facts forgets the oldest. A file of which nothing is known counts as the user's, and is kept for good.
type facts struct {
	seed         maphash.Seed
	newer, older map[uint64]fact
	// forgot says that some are gone.
	forgot bool
}

func (f *facts) key(e changes.Entry) uint64 {
	type version struct {
		id             safefs.ID
		size, modified int64
	}
	return maphash.Comparable(f.seed, version{e.ID(), e.Size, e.Modified})
}

func (f *facts) get(e changes.Entry) fact {
	key := f.key(e)
	if found, ok := f.newer[key]; ok {
		return found
	}
	return f.older[key]
}

func (f *facts) set(e changes.Entry, known fact) {
	if !known.known || e.Kind == changes.Directory {
		return
	}
	if f.newer == nil || len(f.newer) == maxFacts {
		f.forgot = f.older != nil
		f.older, f.newer = f.newer, map[uint64]fact{}
	}
	known.writing, known.passing = false, false
	f.newer[f.key(e)] = known
}

// factOf says what is known of a file that is about to be changed.
func (r *Recorder) factOf(e changes.Entry) fact {
	if e.Kind == changes.Absent || e.Kind == changes.Directory {
		return fact{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.facts.get(e)
	if w := r.writing[e.ID()]; w != nil {
		if e.Size != w.last.Size || e.Modified != w.last.Modified {
			r.noteWrite(w, time.Now())
			w.last = e
		}
		known = w.changed
		known.writing = w.recorded
		if e.Untouched(w.opened) {
			known.own, known.copied, known.step = w.same.own, w.same.copied, w.same.step
		}
	}
	known.passing = known.own && known.step == r.step.number
	known.born = known.born && known.passing
	if r.undoing != 0 {
		return fact{writing: known.writing}
	}
	return known
}
