package pending

import (
	"slices"
	"strings"

	"agent-supervisor/internal/git/rules"
)

// lines keeps their ends.
func (f *file) lines(content []byte) []string {
	end := "\n"
	if f.Kind == rules.Resolved {
		end = "\x00"
	}
	return slices.DeleteFunc(strings.SplitAfter(string(content), end), func(line string) bool { return line == "" })
}

func (f *file) join(lines []string) []byte { return append([]byte{}, strings.Join(lines, "")...) }

// key is what a line is known by. Git rewrites the rest of a stash's line when it drops another.
func (f *file) key(line string) string {
	if fields := strings.SplitN(line, " ", 3); f.Kind == rules.Stashes && len(fields) == 3 {
		return fields[1]
	}
	return strings.TrimSuffix(line, "\n")
}

func (f *file) keys(content []byte) map[string]bool {
	keys := map[string]bool{}
	for _, line := range f.lines(content) {
		keys[f.key(line)] = true
	}
	return keys
}
