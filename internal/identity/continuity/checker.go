package continuity

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/identity"
)

// grace is how long the end of a command waits for notices to go out.
const grace = 3 * time.Second

// ErrHalt says that the agent may not run as it is now.
var ErrHalt = errors.New("identity halt")

// Options are what a run gives its checker.
type Options struct {
	// Expect is the only state digest that may run, if set.
	Expect string
	// Matches returns the workspace-relative matches of a pattern in Policy.Protect.
	Matches func(pattern string) []string
	// LookupEnv finds the secrets of webhooks, and the PATH of commands.
	LookupEnv func(string) (string, bool)
	// Actor says who last changed, made or removed a path since a moment, and
	// gives the ID of another unit if it was one. If it is nil, nobody knows.
	Actor func(hostPath string, since time.Time) (actor audit.Actor, otherUnit string)
	// Cloned says whether a path lies in a directory that this unit has made a work tree. It may be nil.
	Cloned func(hostPath string) bool
	// Unprotected says whether the operator has let this unit change a path. It may be nil.
	Unprotected func(hostPath string) bool
}

// Outcome is what a check found.
type Outcome struct {
	Agent string
	Epoch int
	// StateDigest is the last state that was let run.
	StateDigest string
	Events      []audit.Event
	// Notes are lines for the operator. Like Diff, they are safe for a terminal.
	Notes []string
	// Failed makes the exit status 123. Like Halt, it stays set once it is.
	Failed bool
	// Halt shuts the gate and stops the unit.
	Halt bool
	// Diff shows the change that failed the check; from Finish, all of the run's.
	Diff string
	// Mark is a line to put into the unit's stream before any more of its output.
	Mark string
	// Detail says, from Finish, how the identity changed, if it did.
	Detail string
}

// Checker is the identity-untouched check of one run.
type Checker struct {
	agent       *Agent
	expect      string
	actor       func(string, time.Time) (audit.Actor, string)
	cloned      func(string) bool
	unprotected func(string) bool
	start       Outcome
	// at and base are the identity that the unit runs as; seen is the last look.
	at         ledger.Position
	base, seen observation
	first      string
	// changed holds when each file was last seen to change, if it has since began.
	began   time.Time
	changed map[string]time.Time
	// gravest is the decision that the last check repeats. culprit is the
	// gravest author of the changes that failed the run, and author of all.
	gravest         identity.Decision
	culprit, author author
	failed, halt    bool
	diff            string
	watch           atomic.Pointer[watch]
}

// Begin checks the files against the ledger. If the error wraps ErrHalt, the
// checker is returned too, for the events of its Start. A checker must be closed.
func Begin(p *policy.Policy, stateDir string, o Options) (*Checker, error) {
	a, err := newAgent(p, state.Dir(stateDir), o.LookupEnv)
	if err != nil {
		return nil, err
	}
	a.addRoots(o.Matches)
	c := &Checker{agent: a, expect: strings.ToLower(strings.TrimSpace(o.Expect)), actor: o.Actor, cloned: o.Cloned, unprotected: o.Unprotected, changed: map[string]time.Time{}}
	if o.Expect != "" && (len(c.expect) != 64 || strings.Trim(c.expect, "0123456789abcdef") != "") {
		a.Close()
		return nil, fmt.Errorf("--expect-identity takes a state digest of 64 hex digits; %s prints one", a.command("status"))
	}
	a.cameWithAUnit = c.cameWithAUnit
	switch err = c.begin(); {
	case errors.Is(err, ErrHalt):
		c.start.Notes = append(c.start.Notes, a.Close()...)
	case err != nil:
		a.Close()
		return nil, err
	}
	return c, err
}

func (c *Checker) begin() error {
	a := c.agent
	settings := a.source.Settings
	startsLedger := c.expect == "" && !settings.Ephemeral && len(settings.Parties) == 0
	if startsLedger && !a.location.known {
		if err := ledger.MakeDir(a.location.dir); err != nil {
			return err
		}
	}
	l, err := a.openLedger()
	if err != nil {
		return err
	}
	defer l.Close()
	// Under the lock, or a slow start could record a state older than the ledger's.
	now, err := a.look()
	if err != nil {
		return err
	}
	c.base, c.seen, c.first, c.began = now, now, now.digest, now.time
	c.at = ledger.Position{Agent: a.name(), Epoch: 1, State: now.digest}
	c.gravest = identity.Evaluate(identity.Change{}, identity.Policy{})
	j := unchanged(c.at, now)
	switch {
	case l.Records > 0:
		j, err = c.resume(l, now)
	case startsLedger:
		err = a.startLedger(l, now)
		c.at = l.Position
	case c.expect == "" && len(settings.Parties) > 0:
		err = fmt.Errorf("the agent %q has parties, but no ledger; run %s first", a.name(), a.command("init"))
	}
	if err != nil {
		return err
	}
	return c.admit(j)
}

// resume brings the ledger up to the files.
func (c *Checker) resume(l *ledger.Ledger, now observation) (judgement, error) {
	a := c.agent
	j, err := a.judge(l, now)
	if err == nil && c.expect == "" {
		err = a.location.bind()
		if err == nil {
			err = a.post(l, false)
		}
		if err == nil {
			err = a.record(l, j, noticeTerms{halt: j.blocks()})
		}
	}
	c.at = l.Position
	return j, err
}

// admit gives the outcome of the start.
func (c *Checker) admit(j judgement) error {
	a := c.agent
	var refusal error
	switch {
	case c.expect != "" && c.expect != j.now.digest:
		refusal = fmt.Errorf("%w: the state of %q is %s, not the expected %s; check out the files that were pinned, or pin these",
			ErrHalt, a.name(), j.now.digest, c.expect)
		j = unexpected(j, c.expect)
	case j.blocks():
		refusal = fmt.Errorf("%w: %s", ErrHalt, a.haltMessage(j))
	case j.forgotten():
		j = unchanged(ledger.Position{State: j.now.digest}, j.now)
	}
	c.failed, c.halt = refusal != nil, refusal != nil
	if refusal == nil {
		c.at.Agent, c.at.State = a.name(), j.now.digest
	}
	c.start = c.outcome(before, j, refusal != nil)
	switch {
	case refusal != nil:
		c.start.Diff = j.statements()
	case j.Touches && c.expect != "":
		c.start.Notes = []string{"identity: the expected state is not the ledger's, which stays as it is"}
	case j.Touches:
		c.start.Notes = []string{"identity: " + j.summary(c.at.Epoch)}
	}
	return refusal
}

// unexpected turns any difference from a pinned state into a halt.
func unexpected(j judgement, expected string) judgement {
	j.Change.Before = expected
	j.inputs = identity.Change{ID: j.Change.ID(), TouchesIdentity: true}
	j.Decision, j.Replaces = identity.Evaluate(j.inputs, identity.Policy{}), "it is not the expected state"
	return j
}

// Start returns what Begin found.
func (c *Checker) Start() Outcome { return c.start }

// Empty says that there is no identity to speak of: none is declared, and the workspace has no file of instructions.
func (c *Checker) Empty() bool {
	return !c.agent.policy.Identity.Declared && c.expect == "" && len(receipt.Files(receipt.State{}, c.base.State)) == 0
}

// Finish stops the watch and makes the last check. Call it after the task is
// dead. proposals is the host directory that the unit saw as $SUPERVISOR_PROPOSALS.
func (c *Checker) Finish(unitID, proposals string, redact func(string) string) (Outcome, error) {
	w := c.watch.Load()
	closed := c.stopWatch()
	defer closed()
	if w == nil || !w.brief() {
		c.search()
	}
	o, err := c.check(after)
	o.Diff = c.diff
	if c.failed {
		o.Detail = "the identity was changed during the run" + c.culprit.phrase()
	} else if c.at.State != c.first {
		o.Detail = "the identity was changed during the run" + c.author.phrase()
	}
	if proposals != "" {
		notes, collectErr := c.agent.collect(c.seen, unitID, proposals, redact)
		o.Notes, err = append(o.Notes, notes...), errors.Join(err, collectErr)
	}
	o.Notes = append(o.Notes, c.agent.Close()...)
	return o, err
}

// Close ends a checker whose run did not get as far as Finish. After Finish it does nothing.
func (c *Checker) Close() {
	c.stopWatch()()
	c.agent.Close()
}

// Close gives notices a brief chance to go out, and says if any still wait.
func (a *Agent) Close() []string {
	if errors.Is(a.root.Close(), os.ErrClosed) {
		return nil
	}
	waiting := a.sender.Close(grace)
	if waiting == 0 {
		return nil
	}
	return []string{fmt.Sprintf("identity: %s undelivered; each run retries, and %s says why", text.Count(waiting, "notice"), a.command("status"))}
}
