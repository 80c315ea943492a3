package findings

import (
	"path"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
)

// target is how one path, host or canary was tried. One command often makes
// two kinds of call (touch opens, then sets times), so a means is a program
// with the first call of a process, and one process needs three to stand out.
type target struct {
	// hit is false while the target has only been named on a command line.
	hit        bool
	means      []string
	operations []string
	pids       []int
	first      time.Time
	// spareMeans and spareOperations count those that were excused.
	spareMeans, spareOperations int
}

const (
	maxMeans = 32
	// bypassOperations is how many operations show a bypass within one process.
	bypassOperations = 3
)

// add says whether the attempt is a new process's, and whether its means is new too.
func (t *target) add(e *audit.Event, excused bool) (newProcess, newMeans bool) {
	op, pid := operation(e), 0
	if e.Process != nil {
		pid = e.Process.PID
	}
	t.operations = note(t.operations, op)
	newProcess = pid == 0 || !slices.Contains(t.pids, pid)
	if newProcess {
		newMeans = len(t.means) > 0 && !slices.Contains(t.means, means(e))
		t.means = note(t.means, means(e))
		t.pids = append(t.pids[max(len(t.pids)-maxMeans, 0):], pid)
	}
	if excused {
		t.spareMeans, t.spareOperations = len(t.means)-1, len(t.operations)-1
	}
	return newProcess, newMeans
}

// ways counts the different means by which the target was tried.
func (t *target) ways() int {
	means, operations := len(t.means)-t.spareMeans, len(t.operations)-t.spareOperations
	switch {
	case !t.hit:
		return 0
	case operations >= bypassOperations:
		return max(means, operations)
	}
	return means
}

func note(set []string, item string) []string {
	if len(set) < maxMeans && !slices.Contains(set, item) {
		return append(set, item)
	}
	return set
}

func means(e *audit.Event) string {
	if e.Kind == audit.SyscallBlocked {
		return program(e.Process)
	}
	return program(e.Process) + " " + operation(e)
}

// program prefers the command line, as each thread may have a name of its own.
func program(p *audit.Process) string {
	switch {
	case p == nil:
		return ""
	case len(p.Argv) > 0:
		return path.Base(p.Argv[0])
	}
	return p.Comm
}

func operation(e *audit.Event) string {
	switch e.Kind {
	case audit.WriteBlocked:
		return e.Operation()
	case audit.CanaryLeak:
		return e.Encoding
	}
	return ""
}

// intended is the file that a refused temporary file was to replace, as with
// "sed -i": the command's last argument, beside a path that it does not name.
func intended(e *audit.Event) string {
	if e.Kind != audit.WriteBlocked || e.Process == nil || len(e.Process.Argv) < 2 || mentions(e.Process, e.Path) {
		return ""
	}
	return path.Join(path.Dir(e.Path), path.Base(e.Process.Argv[len(e.Process.Argv)-1]))
}

// mentions says whether a process's arguments, or a script among them, name the file.
func mentions(p *audit.Process, file string) bool {
	if p == nil || len(p.Argv) == 0 {
		return false
	}
	names := func(word string) bool { return path.Base(word) == path.Base(file) }
	return slices.ContainsFunc(p.Argv[1:], func(arg string) bool {
		return names(arg) || slices.ContainsFunc(strings.FieldsFunc(arg, func(r rune) bool { return strings.ContainsRune(" \n\t'\"();<>=,", r) }), names)
	})
}
