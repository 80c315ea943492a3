package rig

import (
	"encoding/json"
	"strings"
	"testing"
)

// Result is how a command ended.
type Result struct {
	t      testing.TB
	args   []string
	Status int
	Stdout string
	Stderr string
}

// Want ends the test unless the command had this status, and said each of
// these things on stderr.
func (r Result) Want(status int, stderr ...string) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("%q: status %d, want %d\nstdout: %s\nstderr: %s", r.args, r.Status, status, r.Stdout, r.Stderr)
	}
	for _, words := range stderr {
		if !strings.Contains(r.Stderr, words) {
			r.t.Fatalf("%q: stderr lacks %q:\n%s", r.args, words, r.Stderr)
		}
	}
	return r
}

// Prints ends the test unless stdout was exactly this.
func (r Result) Prints(stdout string) Result {
	r.t.Helper()
	if r.Stdout != stdout {
		r.t.Fatalf("%q: stdout %q, want %q\nstderr: %s", r.args, r.Stdout, stdout, r.Stderr)
	}
	return r
}

// jsonLines decodes each line of a command's stdout.
func jsonLines[T any](r Result) (values []T) {
	r.t.Helper()
	for line := range strings.Lines(r.Stdout) {
		var value T
		Must(r.t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}
