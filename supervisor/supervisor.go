// Package supervisor runs a unit: one command, in a containerd task whose
// protected paths are read-only, with its refused attempts recorded, its
// identity checked and its output redacted.
//
// A program that imports this package also serves as the unit's init and as
// the process that looks after containerd; it needs no other binary of ours.
// Under sudo, Run takes the whole process down to the user who called sudo.
package supervisor

import (
	"context"
	"errors"
	"io"
	"os"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
)

// Workload selects a workload and overrides parts of it. Its fields are File,
// Workload, Command, Workspace, Image, Staged, Protect, Hide, Mounts, Env,
// Secrets, CanaryEnv, CanaryFiles, AllowHosts, Publish and Timeout, which mean
// what the flags of "supervisor run" do.
type Workload = policy.Request

// Options describe one run.
type Options struct {
	Workload Workload
	// Name is the workload's or the command's, if empty.
	Name   string
	Labels map[string]string
	// FailOnBlocked and FailOnCanary fail a run in which that happened.
	FailOnBlocked, FailOnCanary bool
	// ExpectIdentity, a state digest, refuses any other state of the agent.
	ExpectIdentity string
	// Address is a containerd's socket. If it is empty, a private one is used.
	Address string
	Runtime string

	// A nil stream is empty, or discarded. If Stdout is a terminal, the unit gets one too.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// JSON writes output, events and the exit to Stdout, one JSON object a line.
	JSON bool
	// Quiet keeps the supervisor's own notices and summary off Stderr.
	Quiet bool
	// Signals are passed on to the command, except that SIGWINCH resizes its terminal.
	Signals <-chan os.Signal
	// OnStart is called with the unit's ID once its command runs.
	OnStart func(unit string)
}

// Result is how a run ended.
type Result struct {
	// Unit is the unit's ID; it is empty if the run was refused before it had one.
	Unit string
	// Status is the exit status of "supervisor run".
	Status int
	// Reason is the stable word that the unit.exit record has.
	Reason string
	// UnitExit is the command's own status, or -1 if it never ran.
	UnitExit int
	// Blocked counts the refused attempts, and Leaks the canaries in its output.
	Blocked, Leaks uint64
}

// Run runs a unit to its end. Cancelling ctx stops the unit. The error says why
// the supervisor refused or failed, or why the command did not start; the
// Result is valid either way.
func Run(ctx context.Context, o Options) (Result, error) {
	r := newRun(o)
	err := r.plan()
	if err == nil {
		err = r.start(ctx)
	}
	if err == nil {
		r.watch(ctx)
	}
	r.refuse(err)
	exit := r.closeOut()
	return Result{
		Unit: r.unit.ID, Status: exit.Status, Reason: exit.Reason, UnitExit: exit.UnitExit,
		Blocked: r.blocked(), Leaks: r.totals[audit.CanaryLeak],
	}, errors.Join(r.ending.errors()...)
}
