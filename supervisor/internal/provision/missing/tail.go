package missing

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// tailSize holds the errors of a failed build, and is searched in a few milliseconds.
const tailSize = 16 << 10

// Tail keeps the end of what is written to it.
type Tail struct {
	mu   sync.Mutex
	last []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.last) > 4*tailSize {
		t.last = append(t.last[:0], end(t.last)...)
	}
	t.last = append(t.last, end(p)...)
	return len(p), nil
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(end(t.last))
}

func end(p []byte) []byte { return p[max(0, len(p)-tailSize):] }

// missed picks what the output complains of, the last complaint first.
func missed(output string) (paths, programs []string) {
	var (
		colour    = regexp.MustCompile(`\x1b\[[0-9;]*m`)
		complaint = regexp.MustCompile(`(?i)no ?such ?(file|dir)|not ?found|enoent|(does not|doesn't) exist|missing|bad interpreter|not a directory|` +
			`(cannot|can't|could not|couldn't|unable to|failed to|error) (find|open|access|load|read|stat|locate|cd)`)
		// A quoted path may have spaces. Any other ends at punctuation.
		path = regexp.MustCompile("['\"`‘]((?:/|\\.\\./)[^'\"`’]+)|(?:^|[\\s=(\\[]|file://)((?:/|[\\w.-]+/)[^\\s'\"`’:;,()\\[\\]]+)")
		// The words of dash and bash, env and make, Go and Python, and Node.
		program = regexp.MustCompile(`(?:^|: )['"‘]?([\w.+-]+)['"’]?: (?:not found|command not found|No such file|executable file not found)|` +
			`No such file or directory: '([\w.+-]+)'|spawn(?:Sync)? ([\w.+-]+) ENOENT`)
	)
	for _, line := range slices.Backward(strings.Split(colour.ReplaceAllString(output, ""), "\n")) {
		if !complaint.MatchString(line) {
			continue
		}
		for _, match := range path.FindAllStringSubmatch(line, -1) {
			paths = append(paths, match[1]+strings.TrimRight(match[2], "."))
		}
		for _, match := range program.FindAllStringSubmatch(line, -1) {
			programs = append(programs, strings.Join(match[1:], ""))
		}
	}
	return paths, programs
}
