package stress

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// quiet is enough for a step to end.
const quiet = 1250 * time.Millisecond

// A trial is one seed's workspace and unit, and what the oracle knows of them.
type trial struct {
	*rig.Rig
	author
	// host runs commands as the workspace's owner.
	host       *rig.Rig
	keepsLinks bool
	tally      *tally

	name string
	unit *rig.Background // nil unless it runs
	// script is all that was done, for the report of a failure.
	script []string

	now tree
	// states holds the tree after each step whose end was seen, and the start as step 0.
	states map[int]tree
	steps  []step
	// touched holds each path that the unit or an undo has changed, but for a directory that only had its mode or entries changed.
	touched map[string]bool
	// arrived holds each path that a directory was ever moved to.
	arrived map[string]bool
	// undoTime is how long the last undo took.
	undoTime time.Duration
}

type step struct {
	Step  int
	Ended time.Time
}

func newTrial(s site, t *testing.T, seed uint64, counts *tally) *trial {
	r := *s.Rig
	name := fmt.Sprint("seed", seed)
	r.T, r.Workspace = t, filepath.Join(s.Workspace, name)
	host := r
	host.User = s.owner
	tr := &trial{
		Rig: &r, host: &host, author: author{Rand: rand.New(rand.NewPCG(seed, 0))}, keepsLinks: s.keepsLinks, tally: counts,
		name: name, touched: map[string]bool{}, arrived: map[string]bool{},
	}
	t.Cleanup(func() {
		if tr.unit != nil {
			tr.killSupervisor()
		}
		if t.Failed() {
			t.Logf("%s; repeat with -seed %d -undo-seeds 1\n%s", s.name, seed, strings.Join(tr.script, "\n"))
		}
		rig.Must(t, os.RemoveAll(r.Workspace))
	})
	rig.Must(t, os.Mkdir(r.Workspace, 0o755))
	if s.owner != nil {
		rig.Must(t, os.Chown(r.Workspace, rig.Stranger, rig.Stranger))
	}
	lines := tr.beginning()
	tr.note("host", lines...)
	tr.host.Host(strings.Join(lines, "\n"))
	tr.now = readTree(tr.host)
	tr.states = map[int]tree{0: maps.Clone(tr.now)}
	return tr
}

func (tr *trial) note(who string, lines ...string) {
	for _, line := range lines {
		if strings.ContainsFunc(line, func(c rune) bool { return c < ' ' || c > '~' }) {
			line = fmt.Sprintf("%q", line)
		}
		tr.script = append(tr.script, who+": "+line)
	}
}

func (tr *trial) wantNone(what string, faults []string) {
	tr.T.Helper()
	if len(faults) > 0 {
		tr.T.Fatalf("%s:\n%s", what, strings.Join(faults, "\n"))
	}
}

// mark is in the environment of the unit's processes, and of no others.
func (tr *trial) mark() string { return "TRIAL=" + tr.Workspace + "/" }

// start runs a shell in a unit, which takes its commands from the test.
func (tr *trial) start(flags ...string) {
	tr.unit = tr.Background(tr.Command(slices.Concat([]string{"run", "--name", tr.name, "--env", tr.mark()}, flags, []string{"--", "sh"})...))
	tr.send(exchange)
}

func (tr *trial) send(lines ...string) {
	_, err := fmt.Fprintf(tr.unit.Input, "{\n%s\n} < /dev/null\n", strings.Join(lines, "\n"))
	rig.Must(tr.T, err)
}

// act has the unit run commands to their end.
func (tr *trial) act(lines ...string) {
	tr.note("unit", lines...)
	done := "done " + tr.word()
	tr.send(append(lines, "echo "+done)...)
	tr.unit.Await(done)
	tr.observe()
}

// observe reads the tree after the unit or an undo has worked on it.
func (tr *trial) observe() {
	before, old := tr.now, tr.now.inodes()
	tr.now = readTree(tr.host)
	for _, path := range paths(before, tr.now) {
		was, is := before[path], tr.now[path]
		if was.inode != is.inode || was.changed != is.changed || was.content != is.content {
			tr.touched[path] = true
		}
		if from := old[is.inode]; is.mode.IsDir() && from != "" && from != path {
			tr.arrived[path] = true
		}
	}
}

func (tr *trial) finish() {
	tr.note("unit", "exit")
	tr.unit.Input.Close()
	unit := tr.unit
	tr.unit = nil
	unit.Finish().Want(0)
}

// killSupervisor returns when nothing of the unit is left to write.
func (tr *trial) killSupervisor() {
	_ = tr.unit.Process.Kill() // After a failure it may have ended.
	stderr := tr.unit.Finish().Stderr
	if tr.T.Failed() {
		tr.T.Logf("the unit said:\n%s", strings.ToValidUTF8(stderr, "?"))
	}
	tr.unit = nil
	tr.Eventually("the unit is gone", func() bool { return len(rig.Processes(tr.mark())) == 0 })
}

func (tr *trial) listSteps() (steps []step) {
	for line := range strings.Lines(tr.Run("steps", tr.name, "--json").Want(0).Stdout) {
		var s step
		rig.Must(tr.T, json.Unmarshal([]byte(line), &s))
		steps = append(steps, s)
		if s.Step != len(steps) {
			tr.T.Fatalf("step %d has the number %d", len(steps), s.Step)
		}
	}
	return steps
}

// endStep learns which step left this tree. A stall can cut a batch of commands into several steps, or join two
// batches in one. A step whose end the test has not seen is never a target.
func (tr *trial) endStep(left tree) {
	known := len(tr.steps)
	steps := tr.listSteps()
	if len(steps) < known {
		tr.T.Fatalf("there were %d steps, and now there are %d", known, len(steps))
	}
	joined := known > 0 && !steps[known-1].Ended.Equal(tr.steps[known-1].Ended)
	if joined {
		delete(tr.states, known)
	}
	if joined || len(steps) > known {
		tr.states[len(steps)] = maps.Clone(left)
	}
	tr.steps = steps
	tr.note("test", fmt.Sprint(len(steps), " steps so far"))
	tr.tally.add(batches)
	if !joined && len(steps) == known+1 {
		tr.tally.add(wholeSteps)
	}
}

// awaitStep lets a step that has changed something end by itself.
func (tr *trial) awaitStep() {
	time.Sleep(quiet)
	known := tr.steps
	tr.endStep(tr.now)
	if slices.Equal(tr.steps, known) {
		// The supervisor is late.
		tr.Eventually("the step is listed", func() bool { return !slices.Equal(tr.listSteps(), known) })
		tr.endStep(tr.now)
	}
}

// untouched says whether a path is where and what it was at the start, for all that the unit and the undos did.
func (tr *trial) untouched(path string) bool {
	return path == "." || !tr.touched[path] && tr.untouched(filepath.Dir(path))
}

// onHost runs a command that may fail, and returns the paths that it changed.
func (tr *trial) onHost(command string) (changed []string) {
	tr.note("host", command)
	tr.host.Finish(tr.host.Program("sh", "-c", command))
	before := tr.now
	tr.now = readTree(tr.host)
	return slices.DeleteFunc(paths(before, tr.now), func(path string) bool {
		return before.has(path) == tr.now.has(path) && before[path].look == tr.now[path].look
	})
}

// editBeside has the host change something that the unit has not touched so far. No undo may take that back.
func (tr *trial) editBeside() {
	dirs := tr.now.where(func(path string, e entry) bool { return e.mode.IsDir() && tr.untouched(path) })
	created := filepath.Join(pick(tr.Rand, append(dirs, ".")...), "host"+tr.word())
	commands := []string{"git status", "echo " + tr.word() + " > " + quote(created)}
	if tr.untouched(".git/refs/heads") && tr.untouched(".git/logs/refs/heads") {
		commands = append(commands, "git branch host"+tr.word())
	}
	files := tr.now.where(func(path string, e entry) bool { return e.mode.IsRegular() && e.twin == "" && tr.untouched(path) })
	if len(files) > 0 {
		file := tree{pick(tr.Rand, files...): {}}
		for _, command := range []string{"echo WORD >> FILE", "sed -i s/w/WORD/ FILE", "rm -f FILE", "chmod 640 FILE"} {
			if !file.has(".gitignore") {
				commands = append(commands, tr.fill(command, file))
			}
		}
	}
	for _, path := range tr.onHost(pick(tr.Rand, commands...)) {
		for _, state := range tr.states {
			state.take(path, tr.now)
			if dir, exists := state[filepath.Dir(path)]; exists {
				dir.listed = 0
				state[filepath.Dir(path)] = dir
			}
		}
		tr.tally.add(hostEdits)
	}
}
