package program

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
)

// LeadsInto says whether a path, a list of paths or a command line names something that a unit can write.
func LeadsInto(value, home string, writable []string) bool {
	value = strings.NewReplacer("~/", home+"/", "$HOME", home, "${HOME}", home).Replace(value)
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" \t\n\"'=:;,!()", r) })
	for _, word := range append(words, value) {
		if filepath.IsAbs(word) && !Untouched(word, writable) {
			return true
		}
	}
	// A name may hold a space, or be joined to an option.
	return slices.ContainsFunc(writable, func(dir string) bool { return strings.Contains(value, dir+"/") })
}

// Untouched says that the way to a path, which need not exist, leads through no place that a unit can write.
func Untouched(path string, writable []string) bool {
	way := safefs.Trace(path)
	steps := append(slices.Concat(way.Dirs, way.Links), safefs.Hop{Path: way.Path})
	return !slices.ContainsFunc(steps, func(step safefs.Hop) bool {
		return slices.ContainsFunc(writable, func(dir string) bool { return safefs.Within(dir, step.Path) })
	})
}
