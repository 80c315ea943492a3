package findings

import (
	"maps"
	"slices"

	"agent-supervisor/audit"
)

// escape returns the group for a call that serves an escape: that of the refusal
// which it answers, if there is one.
func (t *tracker) escape(call *audit.Event) *group {
	var incidental []*group
	var answered *group
	for _, g := range t.order {
		switch {
		case g.Kind != audit.WriteBlocked || unkept(&g.first):
		case g.onlyHousekeeping(call.Process):
			incidental = append(incidental, g)
		case answered == nil || g.likelierThan(answered, call):
			answered = g
		}
	}
	if answered == nil {
		answered = t.group(call, "!", Alert, "a call that serves an escape was refused")
	}
	t.join(call.Seq, answered)
	t.caller, t.callerGroup = call.Process, answered
	for _, g := range incidental {
		t.merge(g, answered)
	}
	return answered
}

// housekeeping says whether a refused write is a side effect of the process that
// makes an escape call, as when mount(8) tries to create /run/mount.
func housekeeping(write *audit.Event, caller *audit.Process) bool {
	return unruled(write.Rule) && caller != nil && write.Process != nil && write.Process.PID == caller.PID && !mentions(caller, write.Path)
}

func (g *group) onlyHousekeeping(caller *audit.Process) bool {
	return housekeeping(&g.first, caller) &&
		!slices.ContainsFunc(g.Attempts, func(a Attempt) bool { return a.Process == nil || a.Process.PID != caller.PID })
}

// likelierThan prefers a protected path to a system one, then a path on the
// call's command line, then the later refusal.
func (g *group) likelierThan(other *group, call *audit.Event) bool {
	if unruled(g.Rule) != unruled(other.Rule) {
		return unruled(other.Rule)
	}
	if named := mentions(call.Process, g.Target); named != mentions(call.Process, other.Target) {
		return named
	}
	return !g.Last.Before(other.Last)
}

func (t *tracker) merge(from, into *group) {
	into.Count += from.Count
	for _, attempt := range from.Attempts {
		t.join(attempt.Seq, into)
	}
	maps.DeleteFunc(t.groups, func(_ groupKey, g *group) bool { return g == from })
	t.order = slices.DeleteFunc(t.order, func(g *group) bool { return g == from })
	t.sizes[from.Kind]--
}

func (t *tracker) join(seq uint64, g *group) {
	if len(t.joined) < maxTargets {
		t.joined[seq] = g
	}
}
