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
	values := func(text string) int { return strings.Count(b.Set.String(text), marker) - strings.Count(text, marker) }
	old := map[string]bool{}
	for line := range strings.Lines(before) {
		old[strings.TrimSpace(line)] = true
	}
	for line := range strings.Lines(after) {
		if HasMarker(line) && !old[strings.TrimSpace(line)] {
			return values(after) < values(before)
		}
	}
	return false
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
		if text := decode(now); HasMarker(text) && b.Overwrites(f.first, text) {
			paths = append(paths, f.path)
		}
	}
	return paths
}
