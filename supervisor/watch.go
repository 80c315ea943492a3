package supervisor

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/sandbox"
)

const (
	// grace is how long a command that was asked to end has before it is killed.
	grace = 5 * time.Second
	// stalledReader is how long output waits for its reader once the caller wants an end.
	stalledReader = time.Second
)

// watch attends to the command until it ends, and returns its status.
func (u *Unit) watch(ctx context.Context, command *sandbox.Process) (status int) {
	box, began := u.session.box, time.Now()
	// The unit can stall its init, so nothing here waits for an answer from it.
	var background sync.WaitGroup
	defer background.Wait()
	live, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	send := func(signal syscall.Signal) { background.Go(func() { command.Signal(live, signal) }) }
	ended := make(chan error, 1)
	background.Go(func() {
		var err error
		status, err = command.Wait(live)
		ended <- err
	})
	var timeout, deadline <-chan time.Time
	if limit := u.site.Policy.Limits.Timeout; limit > 0 {
		timeout = time.After(limit)
	}
	terminate := func(c cause, grace time.Duration) {
		u.ending.note(c, nil)
		send(syscall.SIGTERM)
		deadline = time.After(grace)
	}
	for kill, cancelled := u.ending.kill, ctx.Done(); ; {
		select {
		case err := <-ended:
			u.explainDeath(status, err, time.Since(began))
			box.Kill()
			return status
		case signal := <-u.options.Signals:
			if signal == syscall.SIGWINCH && u.console.display != nil {
				u.console.display.Resize(u.console.terminal.Size())
			} else if signal == syscall.SIGWINCH {
				command.Resize(sandbox.Size(u.console.terminal.Size()))
			} else if number, ok := signal.(syscall.Signal); ok {
				send(number)
			}
		case <-timeout:
			terminate(timedOut, grace)
		case <-cancelled:
			cancelled = nil
			terminate(stopped, grace)
		case grace := <-u.stops:
			terminate(stopped, grace)
		case <-deadline:
			box.Kill()
		case <-kill:
			kill = nil
			box.Kill()
		}
	}
}

// explainDeath names what killed a unit, where the supervisor did not.
func (u *Unit) explainDeath(status int, err error, age time.Duration) {
	limit := u.site.Policy.Limits.Timeout
	switch gone := errors.Is(err, sandbox.ErrInitGone); {
	case u.ending.cause() != exited || status == 0:
	case gone && limit > 0 && age > limit:
		u.ending.note(timedOut, nil) // The init kept the time while we were stopped.
	case u.session.box.OutOfMemory():
		u.ending.note(outOfMemory, nil)
	case gone:
		u.ending.fail(errors.New("the unit's init was killed, and the unit with it"))
	}
}

// awaitReader waits for work that a stalled reader can hold up, for as long as the caller does.
func (u *Unit) awaitReader(work func()) {
	done := make(chan struct{})
	go func() {
		work()
		close(done)
	}()
	var giveUp <-chan time.Time
	if c := u.ending.cause(); c != exited && c != tokenLimit && c.status != statusCheckFailed || u.gate.shut.Load() {
		giveUp = time.After(grace)
	}
	if u.hurried {
		giveUp = time.After(stalledReader)
	}
	for {
		select {
		case <-done:
			return
		case signal := <-u.options.Signals:
			if ends(signal) {
				giveUp = time.After(stalledReader)
			}
		case <-giveUp:
			u.gate.shut.Store(true)
			return
		}
	}
}

// ends says whether a signal asks a program to end.
func ends(signal os.Signal) bool {
	return slices.Contains([]os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, signal)
}
