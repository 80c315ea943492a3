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
func (g *Guard) check(when phase) (Outcome, error) {
	j, err := g.follow(when)
	if err != nil {
		return g.unchecked(when, err), err
	}
	alters := j.Verdict == identity.NoticeRequired
	fails := alters && !g.excuses(j.by)
	// A change that was excused never outweighs one that failed the run.
	if fails && !g.failed || fails == g.failed && gravity(j.Decision) >= gravity(g.gravest) {
		g.gravest = j.Decision
	}
	if j.Touches {
		g.author = graver(g.author, j.by)
	}
	var mark string
	if fails {
		mark = g.fail(cmp.Or(j.by, byUnknown), j.Directive == identity.Halt)
	}
	o := g.outcome(when, j, fails)
	if o.Mark = mark; when == after {
		whole := judgement{Decision: g.gravest, Change: ledger.Change{Before: g.first, After: g.seen.digest}, by: cmp.Or(g.culprit, g.author)}
		o.Events[0] = g.event(audit.IdentityCheck, when, whole, g.failed)
	}
	switch {
	case fails && j.Directive == identity.Halt:
		o.Notes = []string{"identity: changed" + j.by.phrase() + " during the run, which is halted: " + j.grounds()}
	case alters && !fails:
		o.Mark = "identity: " + j.summary(g.at.Epoch)
	case j.Touches:
		o.Notes = []string{"identity: during the run, " + j.summary(g.at.Epoch)}
	}
	if fails {
		o.Diff = j.statements()
		g.diff += o.Diff
	}
	return o, nil
}

// fail fails the run. The first time, it returns the mark for the stream.
func (g *Guard) fail(by author, halt bool) (mark string) {
	if !g.failed {
		mark = "identity-untouched FAILED: the agent's identity was changed" + by.phrase() + " while it ran"
	}
	g.failed, g.halt, g.culprit = true, g.halt || halt, graver(g.culprit, by)
	return mark
}

// unchecked is the outcome of a check that could not be made.
func (g *Guard) unchecked(when phase, cause error) Outcome {
	mark := g.fail(byUnknown, true)
	j := unexpected(unchanged(g.at, g.seen), g.at.State)
	j.Change.After, j.by, g.gravest = "", g.culprit, j.Decision
	o := g.outcome(when, j, true)
	if mark != "" {
		o.Mark = "identity-untouched FAILED: the agent's identity could not be checked"
	}
	o.Events = o.Events[:1]
	o.Events[0].Detail, o.Notes = cause.Error(), []string{"identity: " + text.Line(cause.Error())}
	return o
}

// search finds the files that have appeared at a facet's pattern. The unit may
// have made a directory unreadable, which is no reason to halt.
func (g *Guard) search() { _ = g.agent.findRoots() }

func gravity(d identity.Decision) int {
	rising := []identity.Verdict{identity.NoStateChange, identity.Preserved, identity.Attested, identity.NoticeRequired}
	if d.Directive == identity.Halt {
		return len(rising)
	}
	return slices.Index(rising, d.Verdict)
}

// follow judges and records what has changed since the last look. Memory is
// the unit's to write, and counts only once it has ended.
func (g *Guard) follow(when phase) (judgement, error) {
	look := g.agent.lookAtFacets
	if when == after && g.expect == "" {
		look = g.agent.look
	}
	quiet := func(now sight) bool {
		return now.digest == g.seen.digest && (when == during || g.expect != "" || g.halt || now.memory == g.base.memory)
	}
	now, err := look()
	if err != nil || quiet(now) {
		g.seen.extent = now.extent
		if err == nil && when == during && g.heedsLedger() && !g.halt {
			return g.haltedElsewhere()
		}
		return unchanged(g.at, g.seen), err
	}
	l, err := g.agent.openLedger()
	if err != nil {
		return judgement{}, err
	}
	defer l.Close()
	// Whoever held the lock may have been writing the files.
	if now, err = look(); err != nil || quiet(now) {
		return unchanged(g.at, g.seen), err
	}
	if when == during {
		now.memory = g.base.memory
	}
	by := g.blame(now)
	g.seen = now
	var j judgement
	if g.expect != "" {
		j = unexpected(weigh(g.at.To(now.digest), prior{Snapshot: g.base.Snapshot}, now, false), g.expect)
	} else {
		j, err = g.advance(l, now, by)
	}
	j.by = by
	return j, err
}

// heedsLedger says that a halt of the agent stops this unit too, whoever finds it.
func (g *Guard) heedsLedger() bool {
	return g.expect == "" && g.at.Records > 0 && !g.base.Settings.Unwatched()
}

// haltedElsewhere finds a halt that this run's own files do not show, such as
// one for a new command or in another worktree.
func (g *Guard) haltedElsewhere() (judgement, error) {
	j := unchanged(g.at, g.seen)
	l, err := g.agent.openLedger()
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
func (g *Guard) advance(l *ledger.Ledger, now sight, by author) (judgement, error) {
	inStep := l.Records > 0 && l.State == g.base.digest
	var recorded judgement
	if l.Records > 0 && (inStep || now.digest != g.base.digest) {
		var err error
		if recorded, err = g.agent.judge(l, now); err != nil {
			return recorded, err
		}
		// This run's settings may be stale, and must not overwrite newer ones.
		if recorded.sameSettings() {
			recorded.by = by
			halt := recorded.blocks() || inStep && recorded.Directive == identity.Halt && !g.excuses(by)
			if err := g.agent.record(l, recorded, ruling{halt: halt}); err != nil {
				return recorded, err
			}
		}
	}
	held := l.Records > 0 && l.State == now.digest
	j := recorded
	if !inStep || recorded.Verdict == identity.NoStateChange {
		// Only the parties' signatures let an altering change into the same epoch.
		own := weigh(g.at.To(now.digest), prior{Snapshot: g.base.Snapshot}, now, false)
		if own.Verdict == identity.NoticeRequired && held && l.Epoch == g.at.Epoch && len(own.inputs.Parties) > 0 {
			own = weigh(own.Change, own.prior, now, true)
		}
		if !recorded.blocks() || !recorded.sameSettings() {
			j = own
		}
	}
	switch {
	case j.Directive == identity.Halt && !g.excuses(by):
		return j, nil
	case held:
		g.at = l.Standing
	case j.Verdict == identity.NoticeRequired:
		g.at.Epoch = max(g.at.Epoch, l.Epoch) + 1
	}
	g.at.State, g.base = now.digest, now
	return j, nil
}

// outcome reports a judgement. fails says that this one fails the run.
func (g *Guard) outcome(when phase, j judgement, fails bool) Outcome {
	o := Outcome{Agent: g.at.Agent, Epoch: g.at.Epoch, StateDigest: g.at.State, Failed: g.failed, Halt: g.halt}
	o.Events = []audit.Event{g.event(audit.IdentityCheck, when, j, fails)}
	if j.Verdict != identity.NoStateChange {
		change := g.event(audit.IdentityChange, when, j, fails)
		change.Detail = j.grounds()
		o.Events = append(o.Events, change)
	}
	return o
}

func (g *Guard) event(kind audit.Kind, when phase, j judgement, fails bool) audit.Event {
	e := audit.Event{Kind: kind, Severity: audit.Info, Agent: g.at.Agent, Epoch: g.at.Epoch, Identity: &audit.Identity{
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
