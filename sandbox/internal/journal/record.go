package journal

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
)

// kind says what was done to a path.
type kind uint64

// The kinds of record.
const (
	changed kind = iota
	opened       // for writing, which may go on for long after
	moved        // a directory, with all that is in it

	kindBits = 3
)

// record is one change.
type record struct {
	// name is a hash of the path, and stamp the time with the kind in its lowest bits. Neither is zero.
	name, stamp uint64
}

func hash(path string) uint64 { return max(xxhash.Sum64String(path), 1) }

func newRecord(name uint64, kind kind, at time.Time) record {
	return record{name, uint64(at.UnixNano())&^kindBits | uint64(kind)}
}

func (r record) kind() kind      { return kind(r.stamp & kindBits) }
func (r record) time() time.Time { return time.Unix(0, int64(r.stamp|kindBits)) }

// slot is the place of a record in a file that other processes read meanwhile.
type slot struct{ name, stamp atomic.Uint64 }

func (s *slot) claim(r record) bool {
	if !s.name.CompareAndSwap(0, r.name) {
		return false
	}
	s.stamp.Store(r.stamp)
	return true
}

func (s *slot) free() {
	s.stamp.Store(0)
	s.name.Store(0)
}

func (s *slot) load() (record, bool) {
	r := record{stamp: s.stamp.Load()}
	r.name = s.name.Load()
	// The slot may have been freed and claimed in between, which does not set its stamp back.
	if again := s.stamp.Load(); again != r.stamp {
		return s.load()
	}
	return r, r.stamp != 0
}

// records yields those that some slots hold.
func records(slots []slot) iter.Seq[record] {
	return func(yield func(record) bool) {
		for i := range slots {
			if r, ok := slots[i].load(); ok && !yield(r) {
				return
			}
		}
	}
}
