package policy

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Matching tries every combination of a pattern's alternatives.
const (
	maxPatternSize  = 4096
	maxAlternatives = 256
)

// pattern is a clean glob. Until it is made a Rule, it may be absolute.
type pattern string

func (p *pattern) UnmarshalText(text []byte) error {
	s := string(text)
	switch {
	case s == "" || strings.ContainsRune(s, 0):
		return errors.New("a pattern is empty or holds a NUL; \".\" is the whole workspace")
	case len(s) > maxPatternSize || alternatives(s) > maxAlternatives:
		return fmt.Errorf("a pattern is over the limit of %d bytes or %d combinations of {a,b}; split it", maxPatternSize, maxAlternatives)
	case s[0] == '!':
		return fmt.Errorf("%q: patterns cannot be negated; \"unprotect\" lifts a default, and a name that starts so is written \\!name", s)
	case s == "~" || strings.HasPrefix(s, "~/") || slices.Contains(strings.Split(s, "/"), ".."):
		return fmt.Errorf("%q may lead out of the workspace; write patterns from its root, with no .. or ~", s)
	case !doublestar.ValidatePattern(s):
		return fmt.Errorf("%q is not a valid pattern; close its brackets, or put \\ before them", s)
	}
	*p = pattern(path.Clean(s))
	return nil
}

// alternatives is an upper bound on the ways to read the braces of a pattern.
func alternatives(s string) int {
	total := 1
	for _, group := range strings.Split(s, "{")[1:] {
		total = min(total*(1+strings.Count(group, ",")), maxAlternatives+1)
	}
	return total
}

// Literal returns the pattern that matches just this path.
func Literal(name string) string {
	var b strings.Builder
	for i := range len(name) {
		if strings.IndexByte(`\*?[]{}`, name[i]) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(name[i])
	}
	return b.String()
}

// below returns name relative to dir, if it is dir or lies in it.
func below(dir, name string) (string, bool) {
	rel, err := filepath.Rel(dir, name)
	return rel, err == nil && filepath.IsLocal(rel)
}

func within(dir, name string) bool {
	_, ok := below(dir, name)
	return ok
}

// reroot turns a pattern from one directory into those that cover the same
// paths from another.
func reroot(glob, from, to string) ([]string, error) {
	if rel, ok := below(to, from); ok {
		return []string{path.Join(Literal(rel), glob)}, nil
	}
	rel, ok := below(from, to)
	if !ok {
		return nil, nil
	}
	parts := strings.Split(glob, "/")
	if slices.ContainsFunc(parts, func(part string) bool { return !doublestar.ValidatePattern(part) }) {
		return nil, fmt.Errorf("%q has a / in braces, so it cannot be applied to a subdirectory; run from %s, or split it", glob, from)
	}
	if glob == "." {
		return []string{"."}, nil
	}
	// reached[i] says that the first i parts match the names so far.
	reached := make([]bool, len(parts)+1)
	reached[0] = true
	for name := range strings.SplitSeq(rel, "/") {
		next := make([]bool, len(reached))
		for i, part := range parts {
			if reached[i] && part == "**" {
				next[i], reached[i+1] = true, true
			} else if reached[i] && doublestar.MatchUnvalidated(part, name) {
				next[i+1] = true
			}
		}
		if reached[len(parts)] || next[len(parts)] {
			return []string{"."}, nil
		}
		reached = next
	}
	var rest []string
	for i := range parts {
		if reached[i] {
			rest = append(rest, path.Join(parts[i:]...))
		}
	}
	return rest, nil
}
