package supervisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"syscall"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Unit is a handle to a unit. Its methods are safe for concurrent use.
type Unit struct {
	options Options
	site    kit.Site
	ending  ending
	console *console
	record  record
	gate    gate

	// undo holds what the steps of the start have left to be undone, in their order.
	undo []func() error
	// checks judge what the dead unit left, and hints add to the summary of a command that failed.
	checks []func(context.Context, *verdict)
	hints  []func() []string
	// taps get a copy of the command's redacted output.
	taps []func(stream string) io.Writer

	verdict verdict
	// session is nil unless the command has started.
	session *session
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
	command, err := u.start(ctx)
	if err != nil {
		if ctx.Err() != nil {
			err = interrupted(syscall.SIGTERM)
		}
		u.verdict.UnitExit = u.ending.refuse(err)
		u.closeOut()
		return u, err
	}
	go func() {
		u.verdict.UnitExit = u.watch(ctx, command)
		u.closeOut()
	}()
	if o.OnStart != nil {
		o.OnStart(u.ID())
	}
	return u, nil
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
	if u.session == nil {
		return statusRefused, errEnded
	}
	return u.session.Exec(ctx, control.Command{
		Message: control.Message{Argv: c.Argv}, Stdin: c.Stdin, Stdout: cmp.Or(c.Stdout, io.Discard), Stderr: cmp.Or(c.Stderr, io.Discard),
	})
}

// Events yields the records of the unit's log from the first, as they are
// written. It ends after the last, or when ctx is done.
func (u *Unit) Events(ctx context.Context) iter.Seq[audit.Event] { return u.record.follow(ctx, u.done) }

// onUndo leaves work for the end of the run, or for a start that fails further on.
func (u *Unit) onUndo(undo func() error) { u.undo = append(u.undo, undo) }

// closeOut undoes the start, last step first, and then gives the verdict.
func (u *Unit) closeOut() {
	defer close(u.done)
	for _, undo := range slices.Backward(u.undo) {
		u.ending.fail(undo())
	}
	exit := &u.verdict.Exit
	totals := u.record.seal(exit)
	if u.session != nil {
		u.summarise(*exit, totals, u.verdict.lines)
	}
	u.awaitReader(func() { u.console.close(*exit, errors.Join(u.ending.errors()...)) })
	u.result = Result{
		Unit: u.ID(), Status: exit.Status, Reason: exit.Reason, UnitExit: exit.UnitExit, Blocked: blocked(totals), Leaks: totals[audit.CanaryLeak],
	}
}
