// Package glob reasons about doublestar patterns without looking at any file.
package glob

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/safefs"
)

// Matching tries every combination of a pattern's alternatives.
const (
	maxSize         = 4096
	maxAlternatives = 256
)

// CheckSize refuses a pattern that would be too slow to match.
func CheckSize(pattern string) error {
	combinations := 1
	for _, group := range strings.Split(pattern, "{")[1:] {
		combinations = min(combinations*(1+strings.Count(group, ",")), maxAlternatives+1)
	}
	if len(pattern) > maxSize || combinations > maxAlternatives {
		return fmt.Errorf("a pattern is over the limit of %d bytes or %d combinations of {a,b}; split it", maxSize, maxAlternatives)
	}
	return nil
}

var literal = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`, `{`, `\{`, `}`, `\}`)

// Literal returns the pattern that matches just this path.
func Literal(name string) string { return literal.Replace(name) }

// Escape takes the special meaning from some characters of a pattern.
func Escape(pattern, characters string) string {
	var b strings.Builder
	escaped := false
	for i := range len(pattern) {
		if !escaped && strings.IndexByte(characters, pattern[i]) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(pattern[i])
		escaped = !escaped && pattern[i] == '\\'
	}
	return b.String()
}

// Any joins patterns that have no braces into one that matches what any of
// them does. They are all absolute or all relative, and so is the result.
func Any(patterns []string) string {
	if len(patterns) < 2 {
		return strings.Join(patterns, "")
	}
	var root string
	if path.IsAbs(patterns[0]) {
		root = "/"
	}
	var choices []string
	for _, pattern := range patterns {
		choices = append(choices, Escape(strings.TrimPrefix(pattern, root), ","))
	}
	return root + "{" + strings.Join(choices, ",") + "}"
}

// Base returns the path that an absolute pattern spells out before its first
// name with a wildcard.
func Base(pattern string) string {
	var name []byte
	for i := 0; i < len(pattern); i++ {
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		} else if strings.IndexByte("*?[{", pattern[i]) >= 0 {
			return path.Dir(string(name))
		}
		name = append(name, pattern[i])
	}
	return string(name)
}

func names(name string) []string {
	return strings.FieldsFunc(path.Clean("/"+name), func(r rune) bool { return r == '/' })
}

// Splits says whether a pattern is valid name by name, as Descend needs. One
// with a / in braces is not.
func Splits(pattern string) bool {
	return !slices.ContainsFunc(names(pattern), func(part string) bool { return !doublestar.ValidatePattern(part) })
}

// Descend follows a pattern down a path that starts where it does. It returns
// the depths at which the pattern matches on the way, and the patterns that are
// left to match below the end.
func Descend(pattern, name string) (depths []int, rest []string) {
	parts, way := names(pattern), names(name)
	// reached[i] says that the first i parts match the names so far.
	reached := make([]bool, len(parts)+1)
	reached[0] = true
	for depth := 0; ; depth++ {
		for i, part := range parts {
			reached[i+1] = reached[i+1] || reached[i] && part == "**"
		}
		if reached[len(parts)] {
			depths = append(depths, depth)
		}
		if depth == len(way) {
			break
		}
		next := make([]bool, len(reached))
		for i, part := range parts {
			if reached[i] && part == "**" {
				next[i] = true
			} else if reached[i] && doublestar.MatchUnvalidated(part, way[depth]) {
				next[i+1] = true
			}
		}
		reached = next
	}
	for i := range parts {
		if implied := i > 0 && reached[i-1] && parts[i-1] == "**"; reached[i] && !implied {
			rest = append(rest, path.Join(parts[i:]...))
		}
	}
	return depths, rest
}

// Matches says whether a pattern matches the path itself.
func Matches(pattern, name string) bool {
	depths, _ := Descend(pattern, name)
	return slices.Contains(depths, len(names(name)))
}

// Covers says whether a pattern matches the path or a directory above it, at
// a place where none of the exceptions does.
func Covers(pattern, name string, exceptions ...string) bool {
	depths, _ := Descend(pattern, name)
	for _, exception := range exceptions {
		spared, _ := Descend(exception, name)
		depths = slices.DeleteFunc(depths, func(depth int) bool { return slices.Contains(spared, depth) })
	}
	return len(depths) > 0
}

// Reroot turns a pattern from one directory into those that cover the same
// paths from another.
func Reroot(pattern, from, to string) ([]string, error) {
	if rel, ok := safefs.Rel(to, from); ok {
		return []string{path.Join(Literal(rel), pattern)}, nil
	}
	rel, ok := safefs.Rel(from, to)
	if !ok {
		return nil, nil
	}
	if !Splits(pattern) {
		return nil, fmt.Errorf("%q has a / in braces, so it cannot be applied to a subdirectory; run from %s, or split it", pattern, from)
	}
	depths, rest := Descend(pattern, rel)
	if len(depths) > 0 {
		return []string{"."}, nil
	}
	return rest, nil
}
