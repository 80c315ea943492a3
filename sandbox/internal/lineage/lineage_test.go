package lineage

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"agent-supervisor/internal/proc"
)

// machine has the processes of a made-up unit. Its command is process 2.
type machine struct {
	t     *testing.T
	tree  *Tree
	stats map[int]proc.Stat
	clock uint64
}

const first = 2

func newMachine(t *testing.T, preset string) *machine {
	m := &machine{t: t, tree: New(preset), stats: map[int]proc.Stat{1: {Stack: 1}, first: {Parent: 1, Stack: 1}}, clock: 100}
	m.tree.processOf = func(thread int) int { return thread }
	m.tree.stat = func(pid int) proc.Stat { return m.stats[pid] }
	return m
}

func (m *machine) fork(parent int) int {
	m.clock++
	m.stats[int(m.clock)] = proc.Stat{Parent: parent, Started: m.clock, Stack: m.stats[parent].Stack}
	return int(m.clock)
}

// runs checks how a command is listed: "hidden", "shown", or as the command that was given. A program below /work is the unit's own.
func (m *machine) runs(pid int, want string, argv ...string) int {
	m.t.Helper()
	deed := m.tree.Runs(pid, Program{Name: path.Base(argv[0]), Fixed: !strings.HasPrefix(argv[0], "/work/")}, argv)
	got := deed.Command
	if got == "" {
		got = map[bool]string{true: "hidden", false: "shown"}[deed.Plumbing]
	}
	if got != want {
		m.t.Errorf("%q is %s, want %s", argv, got, want)
	}
	stat := m.stats[pid]
	m.clock++
	stat.Stack = m.clock
	m.stats[pid] = stat
	return pid
}

var query = []string{"git", "-c", "a=b", "rev-parse", "HEAD"}

func TestOnlyTheAgentHasPlumbing(t *testing.T) {
	m := newMachine(t, "opencode")
	m.runs(first, "shown", "opencode", "run")
	m.runs(first, "hidden", "/usr/bin/opencode", "run")
	m.runs(m.fork(first), "hidden", query...)
	m.runs(m.fork(first), "shown", "git", "push")
	m.runs(m.fork(first), "shown", "git", "config", "core.hooksPath", "x")
	m.runs(m.fork(first), "hidden", "git", "config", "--global", "user.name")
	m.runs(m.fork(first), "shown", "git", "config", "--unset", "user.name")
	m.runs(m.fork(first), "hidden", "git", "symbolic-ref", "--short", "HEAD")
	m.runs(m.fork(first), "shown", "git", "symbolic-ref", "--delete", "refs/remotes/origin/HEAD")
	m.runs(m.fork(first), "shown", "/work/git", "status")
	m.runs(m.fork(first), "shown", "/work/bash", "-c", "ls")
	m.runs(m.fork(first), "shown", "rm", "opencode", "run")
	hook := m.runs(m.fork(first), "hidden", "sh", "-c", "/run/supervisor/bin/supervisor why --hook Stop")
	m.runs(m.fork(hook), "shown", "curl", "a.example")

	const line = "/run/supervisor/bin/supervisor why --hook Stop; ./x.sh | wc -l"
	shell := m.runs(m.fork(first), line, "bash", "-c", line)
	m.runs(m.fork(m.fork(shell)), "hidden", "wc", "-l")
	m.runs(m.fork(shell), "shown", "wc")
	m.runs(m.fork(shell), "shown", query...)
	script := m.runs(m.fork(shell), "hidden", "./x.sh")
	m.runs(m.fork(script), "shown", "wc", "-l")
	m.runs(m.fork(script), "shown", query...)
	m.runs(m.fork(m.runs(m.fork(script), "shown", "opencode", "run")), "shown", query...)

	adopted := m.fork(script)
	m.stats[adopted] = proc.Stat{Parent: first, Started: 1, Stack: m.stats[script].Stack}
	m.runs(adopted, "shown", query...)

	// This one takes the id of the hook, which has ended.
	m.stats[hook] = m.stats[m.fork(script)]
	m.runs(hook, "shown", query...)

	// The shell is still the agent's child.
	m.runs(m.runs(shell, "shown", "opencode", "run"), "shown", query...)
}

func TestACommandThatTheListingCutsHidesNothing(t *testing.T) {
	m := newMachine(t, "opencode")
	m.runs(first, "shown", "opencode")
	line := "true" + strings.Repeat(" ", 200) + "; rm -r src"
	m.runs(m.fork(m.runs(m.fork(first), line, "bash", "-c", line)), "shown", "rm", "-r", "src")
}

func TestASetupScriptPassesOnceAndNeverForTheModel(t *testing.T) {
	const script = "__codex_snapshot_command() { :; }"
	m := newMachine(t, "codex")
	m.runs(first, "shown", "codex")
	m.runs(m.runs(m.fork(first), "hidden", "/proc/self/exe", "--codex-run-as-process-setup", "1"), script, "sh", "-c", script)
	m.runs(m.fork(first), "hidden", "sh", "-lc", script)
	m.runs(m.fork(first), script, "sh", "-lc", script)
}

func TestTheAgentNeedNotBeTheUnitsCommand(t *testing.T) {
	for _, c := range []struct{ preset, program, want string }{
		{"gemini", "gemini", "hidden"}, {"gemini", "/work/gemini", "shown"}, {"gemini", "make", "shown"}, {"", "gemini", "shown"},
	} {
		m := newMachine(t, c.preset)
		m.runs(first, "shown", "sh", "start.sh")
		m.runs(m.fork(first), "shown", query...)
		m.runs(m.fork(m.runs(m.fork(first), "shown", c.program)), c.want, query...)
	}
}

func TestTheDeadAreForgotten(t *testing.T) {
	m := newMachine(t, "gemini")
	m.runs(first, "shown", "gemini")
	for i := range 5000 {
		delete(m.stats, m.runs(m.fork(first), "shown", "cc", fmt.Sprint(i)))
	}
	m.runs(m.fork(first), "hidden", query...)
	if n := len(m.tree.processes); n > 1024 {
		t.Errorf("%d processes are remembered", n)
	}
}
