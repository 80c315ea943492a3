package continuity

import (
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/identity"
	"agent-supervisor/supervisor/identity/ledger"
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
		g.failed, g.halt = true, true
		j = unexpected(unchanged(g.at, g.seen), g.at.State)
		j.Replaces, j.Change.After, g.gravest = "it could not be checked", "", j.Decision
		o := g.outcome(when, j)
		o.Events = o.Events[:1]
		o.Events[0].Detail, o.Notes = err.Error(), []string{"identity: " + text.Line(err.Error())}
		return o, err
	}
	if gravity(j.Decision) >= gravity(g.gravest) {
		g.gravest = j.Decision
	}
	alters := j.Verdict == identity.NoticeRequired
	g.failed, g.halt = g.failed || alters, g.halt || j.Directive == identity.Halt
	o := g.outcome(when, j)
	if when == after {
		o.Events[0] = g.event(audit.IdentityCheck, when, g.gravest, g.first, g.seen.digest)
	}
	switch {
	case j.Directive == identity.Halt:
		o.Notes = []string{"identity: changed during the run, which is halted: " + j.grounds()}
	case j.Touches:
		o.Notes = []string{"identity: during the run, " + j.summary(g.at.Epoch)}
	}
	if alters {
		o.Diff = j.Statements()
		g.diff += o.Diff
	}
	return o, nil
}

func gravity(d identity.Decision) int {
	rising := []identity.Verdict{identity.NoStateChange, identity.Preserved, identity.Attested, identity.NoticeRequired}
	if d.Directive == identity.Halt {
		return len(rising)
	}
	return slices.Index(rising, d.Verdict)
}

// follow judges and records what has changed since the last look. Memory is
// the unit's to write, and counts only once it has ended.
func (g *Guard) follow(when phase) (Judgement, error) {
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
		return Judgement{}, err
	}
	defer l.Close()
	// Whoever held the lock may have been writing the files.
	if now, err = look(); err != nil || quiet(now) {
		return unchanged(g.at, g.seen), err
	}
	if when == during {
		now.memory = g.base.memory
	}
	g.seen = now
	if g.expect != "" {
		return unexpected(weigh(g.at.To(now.digest), prior{Snapshot: g.base.Snapshot}, now, false), g.expect), nil
	}
	return g.advance(l, now)
}

// heedsLedger says that a halt of the agent stops this unit too, whoever finds it.
func (g *Guard) heedsLedger() bool {
	return g.expect == "" && g.at.Records > 0 && !g.base.Settings.Unwatched()
}

// haltedElsewhere finds a halt that this run's own files do not show, such as
// one for a new command or in another worktree.
func (g *Guard) haltedElsewhere() (Judgement, error) {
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
func (g *Guard) advance(l *ledger.Ledger, now sight) (Judgement, error) {
	inStep := l.Records > 0 && l.State == g.base.digest
	var recorded Judgement
	if l.Records > 0 && (inStep || now.digest != g.base.digest) {
		var err error
		if recorded, err = g.agent.judge(l, now); err != nil {
			return recorded, err
		}
		// This run's settings may be stale, and must not overwrite newer ones.
		if recorded.sameSettings() {
			halt := recorded.Blocks() || inStep && recorded.Directive == identity.Halt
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
		if !recorded.Blocks() || !recorded.sameSettings() {
			j = own
		}
	}
	switch {
	case j.Directive == identity.Halt:
		return j, nil
	case held:
		g.at = l.Standing
	case j.Directive == identity.Notice:
		g.at.Epoch = max(g.at.Epoch, l.Epoch) + 1
	}
	g.at.State, g.base = now.digest, now
	return j, nil
}

func (g *Guard) outcome(when phase, j Judgement) Outcome {
	o := Outcome{Agent: g.at.Agent, Epoch: g.at.Epoch, StateDigest: g.at.State, Failed: g.failed, Halt: g.halt}
	o.Events = []audit.Event{g.event(audit.IdentityCheck, when, j.Decision, j.Change.Before, j.Change.After)}
	if j.Verdict != identity.NoStateChange {
		change := g.event(audit.IdentityChange, when, j.Decision, j.Change.Before, j.Change.After)
		change.Detail = j.grounds()
		o.Events = append(o.Events, change)
	}
	return o
}

func (g *Guard) event(kind audit.Kind, when phase, d identity.Decision, from, to string) audit.Event {
	e := audit.Event{Kind: kind, Severity: audit.Info, Agent: g.at.Agent, Epoch: g.at.Epoch, Identity: &audit.Identity{
		Phase: string(when), Verdict: string(d.Verdict), Classification: string(d.Class), Directive: string(d.Directive), Before: from, After: to,
	}}
	if when == during {
		e.Source = audit.FromWatch
	}
	switch {
	case d.Verdict == identity.NoticeRequired && g.failed:
		e.Severity = audit.Critical
	case d.Verdict == identity.NoticeRequired:
		e.Severity = audit.Warning
	}
	return e
}
