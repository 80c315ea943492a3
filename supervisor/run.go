package supervisor

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"slices"
	"sync"
	"syscall"

	"agent-supervisor/audit"
	"agent-supervisor/sandbox"
)

// run is a unit's whole life. It tells started that the command runs, or why it never will.
func (u *Unit) run(ctx context.Context, started chan<- error) {
	defer close(u.done)
	// The first key of a process takes milliseconds, for a table that all later ones share.
	var warming sync.WaitGroup
	defer warming.Wait()
	warming.Go(func() { ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)) })

	ctx, cancel := u.heedSignals(ctx)
	defer cancel(nil)
	var command *sandbox.Process
	p, err := u.plan(ctx)
	if err == nil {
		u.recoverGit(ctx, p)
		command, err = u.start(ctx, p)
	}
	u.leaveSignals()
	if err != nil && ctx.Err() != nil {
		signal, _ := errors.AsType[interrupted](context.Cause(ctx))
		err = cmp.Or(signal, interrupted(syscall.SIGTERM))
	}
	u.watchFindings(ctx)
	started <- err
	if err == nil {
		u.verdict.UnitExit = u.watch(ctx, command)
	} else {
		u.verdict.UnitExit = u.ending.refuse(err)
	}
	// After this the unit is dead, its output is drained, and all that it was refused is recorded.
	u.unwind(u.stoppers)
	u.check(ctx)
	u.close()
}

// onStop leaves work for before the checks, and onClose for after them.
func (u *Unit) onStop(f func() error) { u.stoppers = append(u.stoppers, f) }

func (u *Unit) onClose(f func() error) { u.closers = append(u.closers, f) }

// unwind does the work that was left, the last first.
func (u *Unit) unwind(work []func() error) {
	for _, f := range slices.Backward(work) {
		u.ending.fail(f())
	}
}

// close releases what the run holds, seals its log, and gives the verdict.
func (u *Unit) close() {
	u.unwind(u.closers)
	u.checkLevel()
	exit := &u.verdict.Exit
	totals := u.record.seal(exit)
	if u.ran {
		u.tellOfRequests()
		u.summarise(*exit, totals, u.verdict.lines)
	}
	u.closeNotifier(*exit)
	u.awaitReader(func() { u.console.close(*exit, errors.Join(u.ending.errors()...)) })
	u.result = Result{
		Unit: u.ID(), Setup: u.console.setup, Status: exit.Status, Reason: exit.Reason, UnitExit: exit.UnitExit, Blocked: blocked(totals), Leaks: totals[audit.CanaryLeak],
	}
}
