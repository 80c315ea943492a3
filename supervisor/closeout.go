package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/state"
)

// stalledReader is how long output waits for its reader once the caller wants an end.
const stalledReader = time.Second

// closeOut kills what is left, makes the last checks, and seals the log.
func (r *run) closeOut() audit.Exit {
	if r.box != nil {
		r.ending.fail(r.box.Finish())
	}
	r.awaitReader(func() {
		r.copying.Wait()
		r.control.Close()
	})
	r.restore()
	r.console.resume()
	if r.gateway != nil {
		r.ending.fail(r.gateway.Close())
	}
	if r.log == nil && r.unit.ID != "" {
		r.ending.fail(r.openLog())
	}
	exit := audit.Exit{UnitExit: r.unitExit, Checks: []audit.Check{}}
	var lines []string
	if r.guards != nil {
		lines = r.check(&exit)
	} else if r.ending.cause() == identityHalt && r.identity != nil {
		r.console.sayBlock(r.identity.Start().Diff)
	}
	r.release()
	r.decide(&exit)
	if r.log != nil {
		r.totals = r.log.Totals()
		r.ending.fail(r.log.Close(exit))
		r.decide(&exit)
	}
	r.running.Close()
	r.summarise(exit, lines)
	r.awaitReader(func() { r.console.close(exit, errors.Join(r.ending.errors()...)) })
	return exit
}

// awaitReader waits for work that a stalled reader can hold up, as long as the caller does.
func (r *run) awaitReader(work func()) {
	done := make(chan struct{})
	go func() {
		work()
		close(done)
	}()
	var giveUp <-chan time.Time
	if r.ending.cause() != exited && r.ending.cause().status != statusCheckFailed || r.gate.shut.Load() {
		giveUp = time.After(grace)
	}
	for {
		select {
		case <-done:
			return
		case signal := <-r.Signals:
			if ends(signal) {
				giveUp = time.After(stalledReader)
			}
		case <-giveUp:
			r.gate.shut.Store(true)
			return
		}
	}
}

// check looks at what the dead unit left, and returns what the summary should say of it.
func (r *run) check(exit *audit.Exit) (lines []string) {
	verdict := func(name string, c cause, failure string) {
		exit.Checks = append(exit.Checks, audit.Check{Name: name, Passed: failure == "", Detail: failure})
		if failure != "" {
			r.ending.note(c, nil)
		}
	}
	moved, err := r.guards.Finish()
	if err != nil {
		r.ending.note(protectionLost, err)
	}
	verdict("nothing-quarantined", quarantined, fact(uint64(len(moved)), "protected path", "appeared"))
	for _, path := range moved {
		lines = append(lines, fmt.Sprintf("quarantined %s; see \"supervisor quarantine ls\"", path))
	}

	var commits []audit.Event
	if r.stage == nil {
		exit.Refs, commits, err = r.refs.Check(r.mounts.Protects)
	} else {
		summary, sealErr := r.stage.Seal(r.mounts.Protects)
		for _, event := range summary.Blocked {
			r.log.Append(event)
		}
		exit.Refs, commits, lines, err = summary.Refs, summary.Committed, slices.Concat(lines, summary.Lines()), sealErr
	}
	r.ending.fail(err)
	for _, event := range commits {
		r.log.Append(event)
	}
	verdict("nothing-committed", committed, fact(uint64(len(commits)), "protected path", "changed in a commit"))

	after, err := r.identity.Finish(r.unit, r.unit.Path(prune.ProposalsDir), r.console.redact)
	if r.ending.fail(err); err == nil {
		r.ending.fail(state.Remove(r.unit.Path(prune.ProposalsDir)))
	}
	r.judgeIdentity(after)
	exit.StateDigest = after.StateDigest
	var change string
	if after.Failed {
		change = "the identity changed during the run"
	}
	verdict("identity-untouched", identityChanged, change)
	if after.Diff != "" {
		lines = append(lines, after.Diff)
	}

	r.totals = r.log.Totals()
	if r.FailOnBlocked {
		verdict("fail-on", failOn, fact(r.blocked(), "attempt", "blocked"))
	}
	if r.FailOnCanary {
		verdict("fail-on", failOn, fact(r.totals[audit.CanaryLeak], "canary leak", "redacted"))
	}
	return lines
}

func (r *run) release() {
	if r.box != nil {
		r.box.Close()
	}
	if r.image != nil {
		r.ending.fail(r.image.Close())
	}
	if r.unit.ID != "" {
		r.ending.fail(prune.Scratch(r.unit))
	}
}

func (r *run) decide(exit *audit.Exit) {
	c := r.ending.cause()
	exit.Reason, exit.Status = c.reason, c.status
	if c.status == 0 {
		exit.Status = r.unitExit
	}
}
