package continuity

import (
	"cmp"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/identity"
)

// phase says when a check runs.
type phase string

const (
	before phase = "before"
	during phase = "during"
	after  phase = "after"
)

// check compares the files with the identity that the unit runs as. A check
// that cannot be made is a halt.
func (c *Checker) check(when phase) (Outcome, error) {
	j, err := c.follow(when)
	if err != nil {
		return c.unchecked(when, err), err
	}
	alters := j.Verdict == identity.NoticeRequired
	fails := alters && !c.excuses(j.by)
	// A change that was excused never outweighs one that failed the run.
	if fails && !c.failed || fails == c.failed && gravity(j.Decision) >= gravity(c.gravest) {
		c.gravest = j.Decision
	}
	if j.Touches {
		c.author = graver(c.author, j.by)
	}
	var mark string
	if fails {
		mark = c.fail(cmp.Or(j.by, byUnknown), j.Directive == identity.Halt)
	}
	o := c.outcome(when, j, fails)
	o.Mark = mark
	if when == after {
		whole := judgement{Decision: c.gravest, Change: ledger.ChangeRef{Before: c.first, After: c.seen.digest}, by: cmp.Or(c.culprit, c.author)}
		o.Events[0] = c.event(audit.IdentityCheck, when, whole, c.failed)
	}
	switch {
	case fails && j.Directive == identity.Halt:
		o.Notes = []string{"identity: changed" + j.by.phrase() + " during the run, which is halted: " + j.grounds()}
	case alters && !fails:
		o.Mark = "identity: " + j.summary(c.at.Epoch)
	case j.Touches:
		o.Notes = []string{"identity: during the run, " + j.summary(c.at.Epoch)}
	}
	if fails {
		o.Diff = j.statements()
		c.diff += o.Diff
	}
	return o, nil
}

// fail fails the run. The first time, it returns the mark for the stream.
func (c *Checker) fail(by author, halt bool) (mark string) {
	if !c.failed {
		mark = "identity-untouched FAILED: the agent's identity was changed" + by.phrase() + " while it ran"
	}
	c.failed, c.halt, c.culprit = true, c.halt || halt, graver(c.culprit, by)
	return mark
}

// unchecked is the outcome of a check that could not be made.
func (c *Checker) unchecked(when phase, cause error) Outcome {
	mark := c.fail(byUnknown, true)
	j := unexpected(unchanged(c.at, c.seen), c.at.State)
	j.Change.After, j.by, c.gravest = "", c.culprit, j.Decision
	o := c.outcome(when, j, true)
	if mark != "" {
		o.Mark = "identity-untouched FAILED: the agent's identity could not be checked"
	}
	o.Events = o.Events[:1]
	o.Events[0].Detail, o.Notes = cause.Error(), []string{"identity: " + text.Line(cause.Error())}
	return o
}

// search finds the files that have appeared at a facet's pattern. The unit may
// have made a directory unreadable, which is no reason to halt.
func (c *Checker) search() { _ = c.agent.findRoots() }

func gravity(d identity.Decision) int {
	rising := []identity.Verdict{identity.NoStateChange, identity.Preserved, identity.Attested, identity.NoticeRequired}
	if d.Directive == identity.Halt {
		return len(rising)
	}
	return slices.Index(rising, d.Verdict)
}

// follow judges and records what has changed since the last look. Memory is
// the unit's to write, and counts only once it has ended.
func (c *Checker) follow(when phase) (judgement, error) {
	look := c.agent.lookAtFacets
	if when == after && c.expect == "" {
		look = c.agent.look
	}
	quiet := func(now observation) bool {
		return now.digest == c.seen.digest && (when == during || c.expect != "" || c.halt || now.memory == c.base.memory)
	}
	now, err := look()
	if err != nil || quiet(now) {
		c.seen.extent = now.extent
		if err == nil && when == during && c.heedsLedger() && !c.halt {
			return c.haltedElsewhere()
		}
		return unchanged(c.at, c.seen), err
	}
	l, err := c.agent.openLedger()
	if err != nil {
		return judgement{}, err
	}
	defer l.Close()
	// Whoever held the lock may have been writing the files.
	if now, err = look(); err != nil || quiet(now) {
		return unchanged(c.at, c.seen), err
	}
	if when == during {
		now.memory = c.base.memory
	}
	by := c.blame(now)
	c.seen = now
	var j judgement
	if c.expect != "" {
		j = unexpected(classify(c.at.To(now.digest), prior{Snapshot: c.base.Snapshot}, now, false), c.expect)
	} else {
		j, err = c.advance(l, now, by)
	}
	j.by = by
	return j, err
}

// heedsLedger says that a halt of the agent stops this unit too, whoever finds it.
func (c *Checker) heedsLedger() bool {
	return c.expect == "" && c.at.Records > 0 && !c.base.Settings.Unwatched()
}

// haltedElsewhere finds a halt that this run's own files do not show, such as
// one for a new command or in another worktree.
func (c *Checker) haltedElsewhere() (judgement, error) {
	j := unchanged(c.at, c.seen)
	l, err := c.agent.openLedger()
	if err != nil {
		return j, err
	}
	defer l.Close()
	if l.Halted != "" {
		j.Decision = identity.Evaluate(identity.Change{ID: l.Halted, TouchesIdentity: true}, identity.Policy{})
		j.Replaces = "another run has halted the agent"
	}
	return j, nil
}

// advance judges now against the unit's own identity. The ledger may be
// elsewhere: another unit, perhaps in another worktree, can have moved it.
func (c *Checker) advance(l *ledger.Ledger, now observation, by author) (judgement, error) {
	inStep := l.Records > 0 && l.State == c.base.digest
	var recorded judgement
	if l.Records > 0 && (inStep || now.digest != c.base.digest) {
		var err error
		if recorded, err = c.agent.judge(l, now); err != nil {
			return recorded, err
		}
		// This run's settings may be stale, and must not overwrite newer ones.
		if recorded.sameSettings() {
			recorded.by = by
			halt := recorded.blocks() || inStep && recorded.Directive == identity.Halt && !c.excuses(by)
			if err := c.agent.record(l, recorded, noticeTerms{halt: halt}); err != nil {
				return recorded, err
			}
		}
	}
	held := l.Records > 0 && l.State == now.digest
	j := recorded
	if !inStep || recorded.Verdict == identity.NoStateChange {
		// Only the parties' signatures let an altering change into the same epoch.
		own := classify(c.at.To(now.digest), prior{Snapshot: c.base.Snapshot}, now, false)
		if own.Verdict == identity.NoticeRequired && held && l.Epoch == c.at.Epoch && len(own.inputs.Parties) > 0 {
			own = classify(own.Change, own.prior, now, true)
		}
		if !recorded.blocks() || !recorded.sameSettings() {
			j = own
		}
	}
	switch {
	case j.Directive == identity.Halt && !c.excuses(by):
		return j, nil
	case held:
		c.at = l.Position
	case j.Verdict == identity.NoticeRequired:
		c.at.Epoch = max(c.at.Epoch, l.Epoch) + 1
	}
	c.at.State, c.base = now.digest, now
	return j, nil
}

// outcome reports a judgement. fails says that this one fails the run.
func (c *Checker) outcome(when phase, j judgement, fails bool) Outcome {
	o := Outcome{Agent: c.at.Agent, Epoch: c.at.Epoch, StateDigest: c.at.State, Failed: c.failed, Halt: c.halt}
	o.Events = []audit.Event{c.event(audit.IdentityCheck, when, j, fails)}
	if j.Verdict != identity.NoStateChange {
		change := c.event(audit.IdentityChange, when, j, fails)
		change.Detail = j.grounds()
		o.Events = append(o.Events, change)
	}
	return o
}

func (c *Checker) event(kind audit.Kind, when phase, j judgement, fails bool) audit.Event {
	e := audit.Event{Kind: kind, Severity: audit.Info, Agent: c.at.Agent, Epoch: c.at.Epoch, Identity: &audit.Identity{
		Phase: string(when), Verdict: string(j.Verdict), Classification: string(j.Class), Directive: string(j.Directive),
		Before: j.Change.Before, After: j.Change.After,
	}}
	if j.Verdict != identity.NoStateChange {
		e.Actor, e.By = cmp.Or(j.by.actor, audit.ByUnknown), j.by.unit
	}
	if when == during {
		e.Source = audit.FromWatch
	}
	switch {
	case fails:
		e.Severity = audit.Critical
	case j.Verdict == identity.NoticeRequired:
		e.Severity = audit.Warning
	}
	return e
}
