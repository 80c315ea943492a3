package supervisor

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"syscall"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/sandbox"
)

// The supervisor's own exit statuses.
const (
	statusCheckFailed = 123
	statusTimedOut    = 124
	statusRefused     = 125
)

// cause is one reason for a run to end as it does. Without a status, the unit's stands.
type cause struct {
	reason string
	status int
}

// The reasons are part of the audit's format.
var (
	exited          = cause{reason: "exited"}
	stopped         = cause{reason: "stopped"}
	outOfMemory     = cause{reason: "out-of-memory"}
	notStarted      = cause{reason: "not-started"}
	timedOut        = cause{"timeout", statusTimedOut}
	tokenLimit      = cause{"token-limit", statusTimedOut}
	failOn          = cause{"fail-on", statusCheckFailed}
	canaryLeak      = cause{"canary-leak", statusCheckFailed}
	identityChanged = cause{"identity-changed", statusCheckFailed}
	appeared        = cause{"path-appeared", statusCheckFailed}
	committed       = cause{"path-committed", statusCheckFailed}
	leftUnsafe      = cause{"path-left", statusCheckFailed}
	protectionLost  = cause{"protection-lost", statusCheckFailed}
	identityHalt    = cause{"identity-halt", statusRefused}
	refused         = cause{"refused", statusRefused}
	failed          = cause{"failed", statusRefused}
)

// ending collects the causes of a run's end.
type ending struct {
	// kill is closed when the unit must die.
	kill chan struct{}

	mu       sync.Mutex
	killed   bool
	decisive cause
	failures []error
}

// note keeps the cause that takes precedence, and among equals the first.
func (e *ending) note(c cause, err error) {
	precedence := []int{0, statusTimedOut, statusCheckFailed, statusRefused}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.decisive == exited || slices.Index(precedence, c.status) > slices.Index(precedence, e.decisive.status) {
		e.decisive = c
	}
	if err != nil && !slices.ContainsFunc(e.failures, func(known error) bool { return errors.Is(err, known) }) {
		e.failures = append(e.failures, err)
	}
}

// stop notes a cause, and has the unit killed.
func (e *ending) stop(c cause, err error) {
	e.note(c, err)
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.killed {
		e.killed = true
		close(e.kill)
	}
}

// fail stops the unit if there is an error.
func (e *ending) fail(err error) {
	if err != nil {
		e.stop(failed, err)
	}
}

func (e *ending) cause() cause {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.decisive
}

func (e *ending) errors() []error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.failures)
}

// interrupted is the error of a start that a signal cut short.
type interrupted syscall.Signal

func (i interrupted) Error() string { return syscall.Signal(i).String() }

// refuse notes the error that kept the command from running, and returns the command's status.
func (e *ending) refuse(err error) (unitExit int) {
	if absent, ok := errors.AsType[sandbox.NotStarted](err); ok {
		e.note(notStarted, err)
		return absent.Status
	}
	if signal, ok := errors.AsType[interrupted](err); ok {
		e.note(cause{stopped.reason, 128 + int(signal)}, nil)
	} else if failure, ok := errors.AsType[setupFailed](err); ok {
		e.note(failure.cause, err)
	} else if errors.Is(err, continuity.ErrHalt) {
		e.note(identityHalt, err)
	} else {
		e.note(refused, err)
	}
	return neverRan
}

// neverRan stands for the status of a command that did not start.
const neverRan = -1

// decide puts the cause that takes precedence into the verdict.
func (e *ending) decide(exit *audit.Exit) {
	c := e.cause()
	exit.Reason, exit.Status = c.reason, cmp.Or(c.status, exit.UnitExit)
}
