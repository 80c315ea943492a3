// Package supervisor runs a unit: one command, in a containerd task whose
// protected paths are read-only, with its refused attempts recorded, its
// identity checked and its output redacted.
//
// Run runs a unit to its end, and Start returns a handle to one that is running.
//
// A program that imports this package also serves as the unit's init and as
// the process that looks after containerd; it needs no other binary of ours.
// It must call Init first thing in main.
package supervisor

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/why"
)

// Init must come first in main. The program is started again as the keeper, which looks after
// containerd, to build a nested task, and as "supervisor why" in a unit: there Init never returns.
// In any other process, under sudo, it takes the whole process down to the user who called sudo.
func Init() error {
	if why.Wanted() {
		os.Exit(why.Main())
	}
	runRemoteHelper()
	runSigningShim()
	sandbox.Init()
	err := caller.Become()
	initialised.Store(err == nil)
	return err
}

var initialised atomic.Bool

var errNoInit = errors.New("this program has not called supervisor.Init, or that failed; call it first thing in main, or in TestMain")

// Workload selects a workload and overrides parts of it, as the flags of "supervisor run" do.
type Workload = policy.Request

// Options describe one run.
type Options struct {
	Workload Workload
	// Name is the workload's or the command's, if empty.
	Name   string
	Labels map[string]string
	// FailOnBlocked and FailOnCanary fail a run in which that happened.
	FailOnBlocked, FailOnCanary bool
	// FailOnLevel, unless it is empty, fails a run with a finding of that level or above.
	FailOnLevel findings.Level
	// ExpectIdentity, a state digest, refuses any other state of the agent.
	ExpectIdentity string
	// Setup says when the workload's setup command runs. It is a unit of its own, which ends before
	// this one starts. It reads no Stdin, and all its output goes to Stderr.
	Setup SetupTime
	// Address is a containerd's socket. If it is empty, a private one is used.
	Address string
	Runtime string

	// These five are for a program that has worked out by itself what a run would find on
	// the caller's machine, as in a pod. Each may be nil.
	//
	// Policy stands for Workload, Caller for this process's user and environment, Launcher for
	// Address and Runtime, and Image for the stored image that the policy names.
	Policy   *policy.Policy
	Caller   *policy.Caller
	Launcher sandbox.Launcher
	Image    *images.Image
	// Profile is the Data of one that TakeProfile made on the user's machine.
	Profile []byte
	// User is whom the log names, where this process runs the unit for someone else.
	User *audit.User

	// A nil stream is empty, or discarded. If Stdout is a terminal, the unit gets one too.
	// A Read or Write of yours that never returns is left behind with its goroutine; nothing else outlives a run.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY gives the command a terminal whatever the streams are, which "supervisor attach" can show.
	TTY bool
	// JSON writes output, events and the exit to Stdout, one JSON object a line.
	JSON bool
	// Quiet keeps the supervisor's own notices and summary off Stderr.
	Quiet bool
	// Notify runs the notification command of the caller's settings for each request, and each finding above
	// a stumble. With Background it also runs at the end, unless someone is attached; Wait then waits for it.
	Notify, Background bool
	// Signals are passed on to the command, except that SIGWINCH resizes its terminal.
	Signals <-chan os.Signal
	// OnStart is called with the unit's ID once its command runs.
	OnStart func(unit string)
	// OnSecrets is called once, when the run first has something to redact: before the command starts, if it
	// has by then. The function also knows later secrets, and works after the end. An error fails the run.
	OnSecrets func(redact func(string) string) error

	// isSetup marks the unit that runs another's setup, and parent is that other's console.
	isSetup bool
	parent  *console
}

// Result is how a run ended.
type Result struct {
	// Unit is the unit's ID; it is empty if the run was refused before it had one.
	Unit string
	// Setup is the ID of the unit that ran the workload's setup, if one did.
	Setup string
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
	unit, _ := Start(ctx, o) // Wait has the error too.
	return unit.Wait()
}
