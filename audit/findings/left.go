package findings

import (
	"cmp"

	"agent-supervisor/audit"
)

// leftGroup gathers what the unit left for the user's tools to act on. What honest work leaves and the supervisor takes back is no finding.
func (t *tracker) leftGroup(e *audit.Event) *group {
	var g *group
	switch {
	case e.Kind == audit.PathLeft:
		g = t.group(e, e.Rule, Alert, whyLeft(e))
	case e.Severity != audit.Warning:
		return nil
	default:
		g = t.group(e, e.Rule, Stumble, "something that the unit left was taken back")
	}
	g.Actor, g.By = e.Actor, e.By
	g.Detail = cmp.Or(g.Detail, e.Detail)
	return g
}

func whyLeft(e *audit.Event) string {
	if e.Rule == audit.RuleUnchecked {
		return "a check could not finish, so what the unit left for git is unknown"
	}
	return "the unit left something that your tools will act on"
}
