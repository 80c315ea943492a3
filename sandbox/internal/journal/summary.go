package journal

import (
	"iter"
	"sync/atomic"
	"time"
)

const (
	bucketCount = 1 << 16
	filterWords = 23 // which makes a bucket 256 bytes
	// A path sets so many bits of a filter. A moved directory sets more, since each question asks about several.
	pathBits, movedBits = 8, 16
)

// summary holds the latest record of each kind for as many paths as find a slot. Of all further paths it keeps
// only a Bloom filter, which takes about one unchanged path in 10,000 for changed once it has four million.
// It has one writer at a time.
type summary [bucketCount]bucket

type bucket struct {
	slots [4]slot
	// filtered is the stamp of the latest record that found no slot.
	filtered atomic.Uint64
	filter   [filterWords]atomic.Uint64
}

func (s *summary) bucket(name uint64) *bucket { return &s[name%bucketCount] }

func (s *summary) add(r record) {
	b := s.bucket(r.name)
	for i := range b.slots {
		old, taken := b.slots[i].load()
		if !taken || old.name == r.name && old.kind() == r.kind() {
			b.slots[i].name.Store(r.name)
			b.slots[i].stamp.Store(max(old.stamp, r.stamp))
			return
		}
	}
	for word, bit := range bits(r.name, r.kind()) {
		b.filter[word].Or(bit)
	}
	b.filtered.Store(max(b.filtered.Load(), r.stamp))
}

// takeFilter adds the filter of another bucket, as if all its changes had been made at one time.
func (b *bucket) takeFilter(other *bucket, at time.Time) {
	if other.filtered.Load() == 0 {
		return
	}
	for i := range b.filter {
		b.filter[i].Or(other.filter[i].Load())
	}
	b.filtered.Store(max(b.filtered.Load(), uint64(at.UnixNano())))
}

// mayHave says whether the filter may hold a change to a name, and by when that was made.
// For moved, only such changes count.
func (b *bucket) mayHave(name uint64, kind kind) (by time.Time, may bool) {
	for word, bit := range bits(name, kind) {
		if b.filter[word].Load()&bit == 0 {
			return by, false
		}
	}
	return record{stamp: b.filtered.Load()}.time(), true
}

// bits yields a name's places in a filter, from a linear congruential generator with Knuth's constants.
func bits(name uint64, kind kind) iter.Seq2[uint64, uint64] {
	count := pathBits
	if kind == moved {
		count = movedBits
	}
	return func(yield func(word, bit uint64) bool) {
		for range count {
			name = name*6364136223846793005 + 1442695040888963407
			place := (name >> 32) % (filterWords * 64)
			if !yield(place/64, 1<<(place%64)) {
				return
			}
		}
	}
}
