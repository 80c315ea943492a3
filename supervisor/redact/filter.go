package redact

import (
	"encoding/binary"
	"math/bits"
)

// filter rules out most of a text by looking at a few bytes, a gram, once in
// each stride. Wherever a pattern starts, one probe falls within a stride of
// that place, so a Bloom filter of each pattern's first grams misses nothing.
type filter struct {
	words  []uint64
	mask   uint64 // the bytes of a gram
	stride int
}

const (
	maxStride = 16
	maxGram   = 6
	// The table is at most 512 KiB, to stay in the second-level cache.
	maxWordBits = 16
)

func newFilter(patterns []pattern) filter {
	shortest := len(patterns[0].text)
	for _, p := range patterns {
		shortest = min(shortest, len(p.text))
	}
	// Runs keep the shortest pattern at 16 bytes, so a short gram is what makes for a long stride.
	gram := min(maxGram, shortest/2+1)
	f := filter{mask: ^uint64(0) >> (64 - 8*gram), stride: min(shortest-gram+1, maxStride)}
	f.words = make([]uint64, 1<<min(bits.Len(uint(len(patterns)*f.stride/4)), maxWordBits))
	for _, p := range patterns {
		var head [maxStride + 8]byte
		copy(head[:], p.text)
		for i := range f.stride {
			word, set := hash(binary.LittleEndian.Uint64(head[i:]) & f.mask)
			f.words[word&uint64(len(f.words)-1)] |= set
		}
	}
	return f
}

// hash picks a word of the table, and three bits of it.
func hash(gram uint64) (word, set uint64) {
	h := gram * 0x9e3779b97f4a7c15
	return h >> (64 - maxWordBits), 1<<(h>>42&63) | 1<<(h>>36&63) | 1<<(h>>30&63)
}

// next returns the first probe that cannot be ruled out. No pattern, even one
// cut short by the end of text, starts in text[from : probe-stride+1].
func (f *filter) next(text []byte, from int) (probe int) {
	words, mask, stride := f.words, f.mask, f.stride
	for probe = from + stride - 1; probe+8 <= len(text); probe += stride {
		word, set := hash(binary.LittleEndian.Uint64(text[probe:probe+8]) & mask)
		if words[word&uint64(len(words)-1)]&set == set {
			break
		}
	}
	return probe
}
