package supervisor

import (
	"os"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/mounts"
	"agent-supervisor/mounts/commits"
	"agent-supervisor/mounts/stage"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/sandbox/egress"
	"agent-supervisor/supervisor/identity/continuity"
	"agent-supervisor/supervisor/internal/agents"
)

// run is one unit's life. Each step fills in its part, and closeOut deals with
// as much as there is.
type run struct {
	Options
	ending   ending
	terminal terminal.Terminal
	console  *console
	gate     gate

	// Set by plan.
	user    caller.User
	caller  policy.Caller
	state   state.Dir
	policy  *policy.Policy
	unit    state.Unit
	running *os.File
	image   *images.Image
	agent   agents.Setup
	stage   *stage.Stage
	mounts  *mounts.Plan
	box     *sandbox.Box
	argv    []string

	// Set by start.
	secrets   *secrets.Bundle
	identity  *continuity.Guard
	refs      *commits.Refs
	gateway   *egress.Gateway
	gitConfig []byte
	log       *audit.Log
	guards    *mounts.Watch
	env       []string
	command   *sandbox.Process
	control   *control.Server

	// Set by watch and closeOut.
	copying  sync.WaitGroup
	restore  func()
	unitExit int
	totals   audit.Totals
}

func newRun(o Options) *run {
	r := &run{Options: o, ending: ending{kill: make(chan struct{}), decisive: exited}, unitExit: -1, restore: func() {}}
	if !o.JSON {
		r.terminal = terminal.Find(o.Stdin, o.Stdout, o.Stderr)
	}
	r.console = newConsole(o, r.terminal)
	return r
}

func (r *run) blocked() uint64 {
	return r.totals[audit.WriteBlocked] + r.totals[audit.SyscallBlocked] + r.totals[audit.NetBlocked]
}
