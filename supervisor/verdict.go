package supervisor

import (
	"context"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// verdict gathers what the checks make of a dead unit.
type verdict struct {
	audit.Exit
	ending *ending
	// lines are said before the summary.
	lines []string
}

// add records a check, which has failed if failure says how.
func (v *verdict) add(name string, c cause, failure string) {
	v.Checks = append(v.Checks, audit.Check{Name: name, Passed: failure == "", Detail: failure})
	if failure != "" {
		v.ending.note(c, nil)
	}
}

// judge runs the checks on what the dead unit left.
func (u *Unit) judge(ctx context.Context) {
	v := &u.verdict
	for _, check := range u.checks {
		check(ctx, v)
	}
	totals := u.record.log.Totals()
	if u.options.FailOnBlocked {
		v.add("fail-on", failOn, fact(blocked(totals), "attempt", "blocked"))
	}
	if u.options.FailOnCanary {
		v.add("fail-on", failOn, fact(totals[audit.CanaryLeak], "canary leak", "redacted"))
	}
	for _, hint := range u.hints {
		if v.UnitExit != 0 {
			v.lines = append(v.lines, hint()...)
		}
	}
}

// checkPaths looks for protected paths that have appeared where no broker judged them.
func (s *session) checkPaths(ctx context.Context, v *verdict) {
	paths, err := s.box.CheckPaths(ctx)
	failure := fact(uint64(len(paths)), "protected path", "appeared")
	if err != nil {
		v.ending.note(protectionLost, err)
		failure = "the check could not run"
	}
	// Nothing is moved to quarantine any more, but programs know this check by that name.
	v.add("nothing-quarantined", appeared, failure)
	for _, path := range paths {
		v.lines = append(v.lines, fmt.Sprintf("%s appeared at a protected path, and is still there; if you did not make it, remove it", text.Line(path)))
	}
}
