package supervisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/spend"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Unit is a handle to a unit. Its methods are safe for concurrent use.
type Unit struct {
	options   Options
	site      kit.Site
	ending    ending
	console   *console
	record    record
	gate      gate
	notifying notifying
	meter     spend.Meter
	// setupTokens is what the run's setup has spent.
	setupTokens uint64

	// stoppers end what serves the live unit, and closers release what the checks still need.
	stoppers, closers []func() error
	// session is nil until the guards are up, and ran says that the command has started too.
	session *session
	ran     bool
	// hurried says that the caller asked for an end during the checks.
	hurried bool

	// leaveSignals ends the start's own reading of the signals.
	leaveSignals func()

	verdict verdict
	stops   chan time.Duration
	done    chan struct{}
	result  Result
}

// Start starts a unit, and returns once its command runs. Cancelling ctx stops it.
//
// The Unit is valid either way. If the error is not nil, the unit has ended
// already, and Wait says with what status.
func Start(ctx context.Context, o Options) (*Unit, error) {
	u := &Unit{
		options: o, ending: ending{kill: make(chan struct{}), decisive: exited}, console: newConsole(o),
		stops: make(chan time.Duration, 1), done: make(chan struct{}),
	}
	u.verdict = verdict{ending: &u.ending, Exit: audit.Exit{Checks: []audit.Check{}}}
	u.record.init(&u.ending, u.console)
	started := make(chan error, 1)
	go u.run(ctx, started)
	err := <-started
	if err != nil {
		<-u.done
	} else if o.OnStart != nil {
		o.OnStart(u.ID())
	}
	return u, err
}

// ID is the unit's ID. It is empty if the run was refused before it had one.
func (u *Unit) ID() string { return u.site.Unit.ID }

// Wait returns once the unit has ended and its log is sealed. The error says
// why the supervisor refused or failed, or why the command did not start.
func (u *Unit) Wait() (Result, error) {
	<-u.done
	return u.result, errors.Join(u.ending.errors()...)
}

// Stop sends the command SIGTERM, and has the unit killed after the grace. It does not wait.
func (u *Unit) Stop(grace time.Duration) {
	select {
	case u.stops <- grace:
	default:
	}
}

// Command is one more command to run in a unit. A nil stream is empty, or discarded.
type Command struct {
	Argv           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Exec runs a command beside the unit's own, under the same guards and redactor,
// and returns its status. Cancelling ctx kills it.
func (u *Unit) Exec(ctx context.Context, c Command) (int, error) {
	if !u.ran {
		return statusRefused, errEnded
	}
	return u.session.Exec(ctx, control.Command{
		Message: control.Message{Argv: c.Argv}, Stdin: c.Stdin, Stdout: cmp.Or(c.Stdout, io.Discard), Stderr: cmp.Or(c.Stderr, io.Discard),
	})
}

// Events yields the records of the unit's log from the first, as they are
// written. It ends after the last, or when ctx is done.
func (u *Unit) Events(ctx context.Context) iter.Seq[audit.Event] { return u.record.follow(ctx, u.done) }
