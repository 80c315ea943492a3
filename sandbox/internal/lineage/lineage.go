// Package lineage tells the commands that an agent's model gave from the agent's own plumbing.
//
// A unit can give a program any arguments, so looking like plumbing is not enough. The agent's
// own process must have started it, from a file that the unit cannot change. All that is not
// known to be plumbing is work, and so is all that descends from work.
package lineage

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/proc"
	"agent-supervisor/internal/shell"
	"agent-supervisor/internal/text"
)

// role is what a process is to the agent.
type role int

const (
	work    role = iota
	outside      // the unit's command and what that runs, but for the agent
	own          // the agent, or its plumbing
	relay        // about to run the model's command
	given        // a shell with a command that the agent gave it
)

// process is one that has run a program.
type process struct {
	role role
	// started tells it from a later one with its id.
	started uint64
	// arguments are those of the agent.
	arguments []string
	// spelt are the commands that a given shell's line shows in full.
	spelt   [][]string
	wrapped bool
}

// Tree follows the programs of one unit. It is safe for concurrent use.
type Tree struct {
	agent     agents.Agent
	processOf func(thread int) int
	stat      func(pid int) proc.Stat

	mu        sync.Mutex
	begun     bool
	processes map[int]process
	// room is the number of processes at which the dead are forgotten.
	room int
	// The patterns are compiled at their first use, and a setup's is dropped once it has matched.
	chores, relay, inWrapper func() *regexp.Regexp
	setup                    []func() *regexp.Regexp
}

// New returns the tree of a unit with this preset. Without one, everything is work.
func New(preset string) *Tree {
	a := agents.Named(preset)
	t := &Tree{
		agent: a, processOf: proc.Of, stat: proc.ReadStat, processes: map[int]process{},
		chores: whole(agents.ChoresOf(a)...), relay: whole(a.Relay), inWrapper: whole(a.InWrapper),
	}
	for _, pattern := range a.Setup {
		t.setup = append(t.setup, whole(pattern))
	}
	return t
}

func whole(patterns ...string) func() *regexp.Regexp {
	const nothing = `[^\s\S]`
	return text.Regexp(`^(?s:` + cmp.Or(strings.Join(patterns, "|"), nothing) + `)$`)
}

// Program is the file that a process is about to run.
type Program struct {
	Name string
	// Fixed says that the unit cannot change it.
	Fixed bool
}

// Runs describes the start of a program by a thread that waits in that call.
func (t *Tree) Runs(thread int, program Program, argv []string) audit.Activity {
	deed := audit.Activity{Kind: audit.DidRun, Argv: argv}
	if t.agent.Program == "" {
		return deed
	}
	pid := t.processOf(thread)
	t.mu.Lock()
	defer t.mu.Unlock()
	self := t.stat(pid)
	next := t.judge(t.origin(pid, self), program, &deed)
	t.forgetDead()
	next.started = self.Started
	t.processes[pid] = next
	return deed
}

// origin returns the process whose program this one still runs: itself, or the one that it was forked from.
func (t *Tree) origin(pid int, self proc.Stat) process {
	if !t.begun {
		t.begun = true
		return process{role: outside}
	}
	const maxForks = 8
	for range maxForks {
		if p, known := t.processes[pid]; known && p.started == self.Started {
			return p
		}
		// A parent by adoption has its stack elsewhere.
		parent := t.stat(self.Parent)
		if self.Stack == 0 || parent.Stack != self.Stack {
			break
		}
		pid, self = self.Parent, parent
	}
	return process{}
}

// judge marks the deed, and returns what the process becomes by it.
func (t *Tree) judge(from process, program Program, deed *audit.Activity) process {
	argv, fixed := deed.Argv, program.Fixed
	switch from.role {
	case outside:
		if fixed && program.Name == t.agent.Program {
			return process{role: own, arguments: argv[1:]}
		}
		return from
	case given:
		repeats := slices.ContainsFunc(from.spelt, func(call []string) bool { return slices.Equal(call, argv) })
		deed.Plumbing = repeats || from.wrapped && t.inWrapper().MatchString(spell(argv))
	case own:
		line := spell(argv)
		if fixed && t.relay().MatchString(line) {
			deed.Plumbing = true
			return process{role: relay}
		}
		if fixed && (t.relaunches(argv, from.arguments) || t.isChore(line)) {
			deed.Plumbing = true
			return from
		}
		return shellOf(deed, fixed)
	case relay:
		return shellOf(deed, fixed)
	}
	return process{}
}

// relaunches says whether the agent only starts another form of itself, as a script does that chooses a binary.
func (t *Tree) relaunches(argv, arguments []string) bool {
	lead := len(argv) - len(arguments)
	if lead < 1 || !slices.Equal(argv[lead:], arguments) {
		return false
	}
	if path.Base(argv[0]) != "node" && lead > 1 {
		return false
	}
	return strings.TrimSuffix(path.Base(argv[lead-1]), ".js") == t.agent.Program
}

func (t *Tree) isChore(line string) bool {
	if t.chores().MatchString(line) {
		return true
	}
	i := slices.IndexFunc(t.setup, func(pattern func() *regexp.Regexp) bool { return pattern().MatchString(line) })
	if i >= 0 {
		t.setup = slices.Delete(t.setup, i, i+1)
	}
	return i >= 0
}

// shellOf notes the command that the agent hands to a shell.
func shellOf(deed *audit.Activity, fixed bool) process {
	script, ok := shell.Script(deed.Argv)
	if !ok || !fixed {
		return process{}
	}
	p := process{role: given}
	if inner, wrapped := agents.Unwrap(deed.Argv); wrapped {
		script, p.wrapped = inner, true
	}
	deed.Command = script
	if len(script) <= audittext.ActivityWidth {
		p.spelt = shell.Summarise(script).Calls
	}
	return p
}

// spell gives a command as the patterns of agents.Plumbing have it.
func spell(argv []string) string {
	if script, ok := shell.Script(argv); ok {
		return "sh -c " + script
	}
	program, arguments := path.Base(argv[0]), argv[1:]
	if i := slices.Index(arguments, command.Of(argv)); program == "git" && i >= 0 {
		arguments = arguments[i:]
	}
	return strings.Join(append([]string{program}, arguments...), " ")
}

func (t *Tree) forgetDead() {
	const least = 1024
	if len(t.processes) >= max(t.room, least) {
		maps.DeleteFunc(t.processes, func(pid int, p process) bool { return t.stat(pid).Started != p.started })
		t.room = 2 * len(t.processes)
	}
}
