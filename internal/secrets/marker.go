package secrets

import (
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

const marker = "[REDACTED:"

// HasMarker says whether a text has what the redactor leaves in a secret's place.
func HasMarker(text string) bool { return strings.Contains(text, marker) }

// Overwrites says whether an edit has put a marker where a secret was, as
// an agent does that reads a file through the redactor and writes it back.
func (b *Bundle) Overwrites(before, after string) bool {
	markers := func(text string) int { return strings.Count(text, marker) }
	values := func(text string) int { return markers(b.Set.String(text)) - markers(text) }
	return markers(after) > markers(before) && values(after) < values(before)
}

// Overwritten lists the files with credentials that have had such an edit, by whomever.
func (b *Bundle) Overwritten() (paths []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range b.watched.files {
		if f.first == "" || f.role != named {
			continue
		}
		now, _, _ := safefs.ReadAt(unix.AT_FDCWD, f.path, maxSettings) // What is gone holds no marker.
		if b.Overwrites(f.first, decode(now)) {
			paths = append(paths, f.path)
		}
	}
	return paths
}
