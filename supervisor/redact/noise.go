package redact

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// Compressed data looks like noise, in which every other byte is no ASCII and every fiftieth
// seems to start an escape. Reading all of that takes several times as long as finding the few
// runs of ASCII that are long enough to be a secret, and reading those.

// minNoise is the least that is worth the look.
const minNoise = 1 << 10

// shortestASCII returns the fewest bytes that a match has, or 0 if one need not be all ASCII.
func shortestASCII(patterns []pattern) int {
	shortest := len(patterns[0].text)
	for _, p := range patterns {
		if slices.ContainsFunc(p.text, isNoise) {
			return 0
		}
		shortest = min(shortest, len(p.text))
	}
	return shortest
}

func isNoise(c byte) bool { return c >= utf8.RuneSelf }

// skipNoise passes on the start of p, if that is noise with no secret in it, and returns the rest.
func (st *stream) skipNoise(p []byte) (rest []byte) {
	const near = 64
	first := slices.IndexFunc(p[:min(len(p), near)], isNoise)
	end := len(p)
	for end > max(len(p)-near, 0) && !isNoise(p[end-1]) {
		end--
	}
	if first < 0 || end-first < minNoise || !isNoise(p[end-1]) || !st.set.quiet(p[first:end]) {
		return p
	}
	st.window = append(st.window, p[:first]...)
	st.advance()
	st.finish()
	out := st.out
	st.reset()
	out = append(out, p[first:end]...)
	st.out = out
	return p[end:]
}

// quiet says that data, whose first and last bytes are noise, is mostly that, and holds no secret.
func (s *Set) quiet(data []byte) bool {
	// Any run that is long enough covers a whole group of this size.
	group, mask := 8, uint64(0x8080808080808080)
	if s.shortest < 15 {
		group = (s.shortest + 1) / 2
		mask >>= 64 - 8*group
	}
	text, at := 0, 0
	for ; at+8 <= len(data); at += group {
		if binary.LittleEndian.Uint64(data[at:])&mask != 0 {
			continue
		}
		start, end := at, at+group
		for !isNoise(data[start-1]) {
			start--
		}
		for !isNoise(data[end]) {
			end++
		}
		if end-start >= s.shortest {
			if text += end - start; text > len(data)/8 || s.holds(data[start:end]) {
				return false
			}
		}
		at = end - group + 1
	}
	return !s.holds(data[max(at-group, 0):])
}

func (s *Set) holds(text []byte) bool { return s.String(string(text)) != string(text) }
