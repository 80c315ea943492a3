package journal

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// lead is how long before its change a record may come.
const lead = 100 * time.Millisecond

// question asks who has changed a path since a time.
type question struct {
	path string
	// names are the hashes of the path, and then of the directories above it.
	names []uint64
	since time.Time
	// born is when the file was made. An earlier record speaks of another file.
	born time.Time
}

func newQuestion(path string, since time.Time) question {
	var st unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &st) // It may have been removed.
	q := question{path: path, names: []uint64{hash(path)}, since: since, born: time.Unix(st.Btime.Sec, int64(st.Btime.Nsec))}
	for dir := path; dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		q.names = append(q.names, hash(dir))
	}
	return q
}

// answer is what one journal says.
type answer uint8

const (
	didNot answer = iota
	mayHave
	did
)

// blame names another unit that has changed a path since a time. It is not
// certain if one may have done so without a record of it.
func (j *Journal) blame(path string, since time.Time) (unit string, certain bool) {
	j.tidying.Wait()
	q, certain := newQuestion(path, since), true
	// A journal may be merged meanwhile, so the merged ones are listed afterwards.
	for _, merged := range []bool{false, true} {
		all, err := list(j.dir)
		certain = certain && err == nil
		for _, e := range all {
			over := !e.ended.IsZero() && (e.ended.Before(since) || !e.ended.After(j.Began))
			if over || e.merged() != merged || e.path == j.handle.Name() {
				continue
			}
			switch q.ask(e) {
			case did:
				return filepath.Base(e.path), true
			case mayHave:
				certain = false
			case didNot:
			}
		}
	}
	return "", certain
}

func (q question) ask(e entry) (a answer) {
	f, err := open(e.path, os.O_RDONLY)
	if safefs.Gone(err) {
		return didNot
	} else if err != nil {
		return mayHave
	}
	defer f.close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer onFault(func() { a = mayHave })
	if !f.Complete && f.covers(q.path) || !f.vouches() {
		a = mayHave
	}
	if f.V != version {
		return a
	}
	ring, _, ringErr := f.inUse()
	if !e.merged() {
		a = max(a, q.askSlots(ring))
	}
	// The summary may have begun while the ring was read.
	_, summary, err := f.inUse()
	if ringErr != nil || err != nil {
		return max(a, mayHave)
	}
	if summary != nil {
		a = max(a, q.askSummary(summary, e.merged()))
	}
	if e.merged() {
		return min(a, mayHave)
	}
	return a
}

func (q question) askSlots(slots []slot) (a answer) {
	for r := range records(slots) {
		concerns := r.name == q.names[0] || r.kind() == moved && slices.Contains(q.names, r.name)
		switch {
		case !concerns || q.born.After(r.time().Add(lead)):
		case !r.time().Before(q.since):
			return did
		case r.kind() == opened:
			a = mayHave
		}
	}
	return a
}

// askSummary is told whether all the changes in it are over, or some may be of files that are still open.
func (q question) askSummary(s *summary, over bool) (a answer) {
	for i, name := range q.names {
		kind, b := moved, s.bucket(name)
		if i == 0 {
			kind = changed
		}
		a = max(a, q.askSlots(b.slots[:]))
		by, may := b.mayHave(name, kind)
		mayBeOpen := !over && i == 0
		if may && !q.born.After(by.Add(lead)) && (mayBeOpen || !by.Before(q.since)) {
			a = max(a, mayHave)
		}
	}
	return a
}
