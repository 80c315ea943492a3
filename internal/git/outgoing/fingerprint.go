package outgoing

import (
	"crypto/sha256"
	"hash"
	"math/rand/v2"
	"sync"
	"unicode"
)

const (
	// A piece is the hash of pieceLetters letters in a row. Letters are all but ASCII's blanks, controls and punctuation,
	// so a text keeps its pieces when it is indented, wrapped, quoted, commented out or put in a diff.
	pieceLetters = 32
	// Content with fewer than minLetters is too short to be anybody's own.
	minLetters = 16
)

// weights has a random odd number for each letter, and zero for the other bytes.
var weights = sync.OnceValue(func() *[256]uint64 {
	var table [256]uint64
	random := rand.NewPCG(1, 2)
	for b := range table {
		if b > unicode.MaxASCII || unicode.IsLetter(rune(b)) || unicode.IsDigit(rune(b)) {
			table[b] = random.Uint64() | 1
		}
	}
	return &table
})

// fingerprint takes content, and tells of its pieces.
type fingerprint struct {
	sum           hash.Hash
	size, letters int64
	piece         uint64
	// wanted says which pieces go to found. It may let others through.
	wanted *sieve
	found  func(piece uint64)
}

func newFingerprint(wanted *sieve, found func(piece uint64)) *fingerprint {
	return &fingerprint{sum: sha256.New(), wanted: wanted, found: found}
}

func (f *fingerprint) Write(p []byte) (int, error) {
	f.cut(p)
	return f.sum.Write(p)
}

// cut is Write for one who wants only the pieces.
func (f *fingerprint) cut(p []byte) {
	table, wanted, piece, letters := weights(), f.wanted, f.piece, f.letters
	for _, b := range p {
		// Each letter moves the earlier ones up, until they drop out. Another byte repeats the piece, which is quicker than a branch.
		weight := table[b]
		isLetter := weight & 1
		piece = piece<<(64/pieceLetters*isLetter) + weight
		letters += int64(isLetter)
		if letters >= pieceLetters && (wanted == nil || wanted.mayHave(piece)) {
			f.found(piece)
		}
	}
	f.piece, f.letters, f.size = piece, letters, f.size+int64(len(p))
}

func (f *fingerprint) trivial() bool { return f.letters < minLetters }

func (f *fingerprint) digest() [sha256.Size]byte { return [sha256.Size]byte(f.sum.Sum(nil)) }

// sieve spares most pieces the look into a map.
type sieve [1 << (sieveBits - 6)]uint64

const sieveBits = 21

// slot mixes first, since a piece's low bits depend on its last letters alone.
func slot(piece uint64) uint64 { return piece * 0x9e3779b97f4a7c15 >> (64 - sieveBits) }

func (s *sieve) add(piece uint64) { s[slot(piece)/64] |= 1 << (slot(piece) % 64) }

func (s *sieve) mayHave(piece uint64) bool { return s[slot(piece)/64]&(1<<(slot(piece)%64)) != 0 }
