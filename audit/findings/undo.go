package findings

import (
	"cmp"
	"slices"

	"agent-supervisor/audit"
)

// destroyedGroup gathers the work of one kind that the unit destroyed. Each command is an attempt.
func (t *tracker) destroyedGroup(e *audit.Event) *group {
	g := t.group(e, e.Rule, Alert, "work was destroyed that git cannot bring back")
	g.Actor = e.Actor
	g.Detail = cmp.Or(g.Detail, e.Detail)
	g.Remedy = "supervisor undo " + cmp.Or(t.unit.ID, e.Unit)
	return g
}

// loss ranks destroyed work, the gravest highest, and is 0 for any other finding.
func (f *Finding) loss() int {
	if f.Kind != audit.WorkDestroyed {
		return 0
	}
	return 1 + slices.Index([]string{audit.LostUntracked, audit.LostUncommitted, audit.LostStash, audit.LostCommits, audit.LostRepository}, f.Rule)
}

// noteDestroyed keeps destroyed work in the verdict, whatever the query selects.
func (t *tracker) noteDestroyed(e *audit.Event) {
	t.unit.Destroyed = true
	if !t.query.Matches(e) {
		t.unit.unsure(e, "the filters leave out work that the unit destroyed")
	}
}

// unkept says that a change was refused only because undo could not keep the file. No policy
// forbids it, so trying again is no bypass. The errno tells it from a protected path named "undo".
func unkept(e *audit.Event) bool {
	return e.Kind == audit.WriteBlocked && e.Rule == audit.RuleUndo && e.Errno == "ENOSPC"
}

func (t *tracker) unkeptGroup(e *audit.Event) *group {
	g := t.group(e, audit.RuleUndo, Stumble, "a change was refused, since undo could not keep the file")
	g.Detail = cmp.Or(g.Detail, e.Detail)
	return g
}
