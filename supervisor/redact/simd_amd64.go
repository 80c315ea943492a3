//go:build !purego

package redact

import (
	"sync"

	"golang.org/x/sys/cpu"
)

// Each function here does the bulk of a loop, 32 bytes at a time, and leaves the
// rest to the portable code that calls it.

// shuffles has, for each set of 8 bits, the positions of those that are set.
var shuffles = sync.OnceValue(func() *[256][8]byte {
	var table [256][8]byte
	for bits := range table {
		n := 0
		for i := range byte(8) {
			table[bits][n] = i
			n += bits >> i & 1
		}
	}
	return &table
})

// squeezeFast is squeeze for the start of src.
func squeezeFast(dst, src []byte) (written, read int) {
	if !cpu.X86.HasAVX2 || len(src) < 32 {
		return 0, 0
	}
	read = len(src) &^ 31
	return squeezeAVX2(dst, src[:read], shuffles()), read
}

// indexFast writes where in src each of its first symbols is, and returns how
// many it did. It may spoil the rest of dst, which must be as long as src.
func indexFast(dst []uint16, src []byte) int {
	if !cpu.X86.HasAVX2 || len(src) < 32 {
		return 0
	}
	return indexAVX2(dst[:len(src)], src[:len(src)&^31], shuffles())
}

// skipPlain returns a length of text in which no escape starts.
func skipPlain(text []byte) int {
	if !cpu.X86.HasAVX2 {
		return 0
	}
	return skipPlainAVX2(text)
}

// skipLines returns a length of text in which nextRow would find nothing.
func skipLines(text []byte) int {
	if !cpu.X86.HasAVX2 {
		return 0
	}
	return skipLinesAVX2(text)
}

//go:noescape
func squeezeAVX2(dst, src []byte, shuffles *[256][8]byte) int

//go:noescape
func skipLinesAVX2(text []byte) int

//go:noescape
func indexAVX2(dst []uint16, src []byte, shuffles *[256][8]byte) int

//go:noescape
func skipPlainAVX2(text []byte) int
