package supervisor

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// lastChance is how long the checks go on once the caller wants an end. Most need far less,
// so a second Ctrl-C that was meant for the command costs no verdict.
const lastChance = 2 * time.Second

var errHurried = errors.New("the supervisor was told to end")

// untilHurried runs checks that may take long, and cuts them short if the caller asks
// for an end meanwhile. Whatever asked before that was meant for the unit.
func (u *Unit) untilHurried(caller context.Context, checks func(context.Context)) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(caller))
	defer cancel(nil)
	cancelled := caller.Done()
	if caller.Err() != nil {
		cancelled = nil
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		checks(ctx)
	}()
	by := syscall.SIGTERM
	for !u.hurried {
		select {
		case <-done:
			return
		case signal := <-u.options.Signals:
			if ends(signal) {
				u.hurried, by = true, signal.(syscall.Signal)
			}
		case <-cancelled:
			u.hurried = true
		case <-u.stops:
			u.hurried = true
		}
	}
	select {
	case <-done:
	case <-time.After(lastChance):
		u.ending.note(cause{stopped.reason, 128 + int(by)}, nil)
		cancel(errHurried)
		<-done
	}
}
