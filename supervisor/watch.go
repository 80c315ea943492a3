package supervisor

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"agent-supervisor/internal/control"
	"agent-supervisor/sandbox"
)

// grace is how long a command that was asked to end has before it is killed.
const grace = 5 * time.Second

// watch attends to the command until it ends.
func (r *run) watch(ctx context.Context) {
	r.attach(r.command, r.Stdin, func(stream string) io.Writer {
		return io.MultiWriter(r.log.Output(stream), r.console.output(stream))
	}, &r.copying)
	stops := make(chan time.Duration, 1)
	go r.control.Serve(control.Handler{Exec: r.exec, Stop: func(grace time.Duration) {
		select {
		case stops <- grace:
		default:
		}
	}})
	if r.OnStart != nil {
		r.OnStart(r.unit.ID)
	}
	ended := make(chan error)
	go func() {
		var err error
		r.unitExit, err = r.command.Wait()
		ended <- err
	}()
	var timeout, deadline <-chan time.Time
	if limit := r.policy.Limits.Timeout; limit > 0 {
		timeout = time.After(limit)
	}
	terminate := func(c cause, grace time.Duration) {
		r.ending.note(c, nil)
		// The unit can stall its init, so nothing here waits for an answer from it.
		go r.command.Signal(syscall.SIGTERM)
		deadline = time.After(grace)
	}
	for kill, cancelled := r.ending.kill, ctx.Done(); ; {
		select {
		case err := <-ended:
			r.explainDeath(err)
			return
		case signal := <-r.Signals:
			if signal == syscall.SIGWINCH {
				r.command.Resize(r.terminal.Size())
			} else if number, ok := signal.(syscall.Signal); ok {
				go r.command.Signal(number)
			}
		case <-timeout:
			terminate(timedOut, grace)
		case <-cancelled:
			cancelled = nil
			terminate(stopped, grace)
		case grace := <-stops:
			terminate(stopped, grace)
		case <-deadline:
			r.box.Kill()
		case <-kill:
			kill = nil
			r.box.Kill()
		}
	}
}

// explainDeath names what killed a unit, where the supervisor did not.
func (r *run) explainDeath(err error) {
	switch {
	case r.ending.cause() != exited || r.unitExit == 0:
	case r.box.OutOfMemory():
		r.ending.note(outOfMemory, nil)
	case errors.Is(err, sandbox.ErrInitGone):
		r.ending.fail(errors.New("the unit's init was killed, and the unit with it"))
	}
}

// ends says whether a signal asks a program to end.
func ends(signal os.Signal) bool {
	return slices.Contains([]os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, signal)
}
