package scan

import (
	"bytes"
	"encoding/binary"
	"sync"
)

// phrase is how the C libraries, Go and libuv word an error.
type phrase struct {
	// core is the part that all wordings share, whatever the case of the first letter.
	core  string
	errno string
	// wordings are in lower case, the longer first.
	wordings []string
}

const (
	readOnly  = "EROFS"
	busy      = "EBUSY"
	crossing  = "EXDEV"
	forbidden = "EPERM"
	denied    = "EACCES"
	killed    = "SIGSYS"
)

var phrases = []phrase{
	{"ead-only file", readOnly, []string{"read-only file system", "read-only filesystem"}},
	{"esource busy", busy, []string{"device or resource busy", "resource busy or locked", "resource busy"}},
	{"ross-device link", crossing, []string{"invalid cross-device link", "cross-device link not permitted", "cross-device link"}},
	{"peration not permitted", forbidden, []string{"operation not permitted"}},
	{"must be superuser", forbidden, []string{"must be superuser"}},
	{"ermission denied", denied, []string{"permission denied"}},
	{"ad system call", killed, []string{"bad system call"}},
}

// The search reads 4 bytes in every 8: a core of 11 bytes or more cannot lie
// between two reads. That is why it costs the same for any number of phrases.
const (
	gramSize = 4
	stride   = 8
)

// anchor says that a core has these four bytes at this offset.
type anchor struct {
	gram   uint32
	offset int
	core   []byte
	phrase *phrase
}

type index struct {
	marked  [1 << 14]bool
	anchors []anchor
}

func slot(gram uint32) uint32 { return gram * 0x9e3779b1 >> 18 }

var phraseIndex = sync.OnceValue(func() *index {
	x := &index{}
	for i := range phrases {
		core := []byte(phrases[i].core)
		for offset := range stride {
			gram := binary.LittleEndian.Uint32(core[offset:])
			x.marked[slot(gram)] = true
			x.anchors = append(x.anchors, anchor{gram, offset, core, &phrases[i]})
		}
	}
	return x
})

// findPhrase returns where the first phrase's core starts, or -1.
func findPhrase(text []byte) (int, *phrase) {
	x := phraseIndex()
	for i := 0; i+gramSize <= len(text); i += stride {
		gram := binary.LittleEndian.Uint32(text[i : i+gramSize])
		if !x.marked[slot(gram)] {
			continue
		}
		for j := range x.anchors {
			if a := &x.anchors[j]; a.gram == gram && i >= a.offset && bytes.HasPrefix(text[i-a.offset:], a.core) {
				return i - a.offset, a.phrase
			}
		}
	}
	return -1, nil
}
