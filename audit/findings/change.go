package findings

import (
	"cmp"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
)

// A check and two reasons of unit.exit.
const (
	identityCheck  = "identity-untouched"
	identityHalt   = "identity-halt"
	protectionLost = "protection-lost"
)

// maxWindows bounds the paths that are remembered to have lain open.
const maxWindows = 1024

// anonymous says that nobody knows who made a change. Early logs name no actor.
func anonymous(e *audit.Event) bool {
	return !slices.Contains([]audit.Actor{audit.ByUnit, audit.ByHost, audit.ByGit}, e.Actor)
}

// opensWindow says that a protected path was unguarded for a moment, in which
// the unit could have changed it.
func opensWindow(e *audit.Event) bool {
	return anonymous(e) && (e.Kind == audit.MountRearmed || e.Kind == audit.PathAppeared || e.Kind == audit.PathQuarantined)
}

func identityFailed(exit *audit.Exit) bool {
	return slices.ContainsFunc(exit.Checks, func(c audit.Check) bool { return c.Name == identityCheck && !c.Passed })
}

// noteChange keeps what bears on the verdict, whatever the query selects.
func (t *tracker) noteChange(e *audit.Event) {
	u := &t.unit
	if e.Exposed && e.Kind == audit.Gap {
		u.unsure(e, "whether the unit could read a new hidden file is unknown")
	} else if e.Exposed {
		u.noteWindow(&u.exposed, e)
	}
	switch {
	case e.Kind == audit.WorkDestroyed:
		t.noteDestroyed(e)
	case e.Kind == audit.PathLeft:
		u.unsure(e, whyLeft(e))
	case e.Expected:
		return
	case opensWindow(e):
		u.noteWindow(&u.open, e)
	case e.Identity != nil && e.Severity == audit.Critical && e.Identity.Phase != "before":
		// The last check names the gravest actor of the run.
		t.identity.Actor, t.identity.By = e.Actor, e.By
		t.identity.Detail = cmp.Or(t.identity.Detail, e.Detail)
	case e.Kind == audit.PathCommitted && anonymous(e):
		u.unsure(e, "who made the commit that changes a protected path is unknown")
	case e.Exit != nil && e.Reason == protectionLost:
		u.unsure(e, "a protection was lost; whether the unit changed that path is unknown")
	case e.Exit != nil && identityFailed(e.Exit) && anonymous(&t.identity):
		u.unsure(e, "whether the unit changed its own identity is unknown")
	}
	if e.Exit != nil && e.Changes != nil && e.Changes.Unknown != "" {
		u.unsure(e, "whether the unit destroyed work is unknown: "+e.Changes.Unknown)
	}
	breach := e.ByThisUnit() && (e.Kind == audit.PathCommitted || e.Kind == audit.MountRearmed || e.Kind == audit.PathAppeared) ||
		e.Exit != nil && identityFailed(e.Exit) && t.identity.ByThisUnit()
	if breach && !t.query.Matches(e) {
		u.unsure(e, "the filters leave out a change that the unit got through")
	}
}

func (u *Unit) noteWindow(paths *[]string, e *audit.Event) {
	u.doubtSeq = e.Seq
	if len(*paths) < maxWindows && !slices.Contains(*paths, e.Path) {
		*paths = append(*paths, e.Path)
	}
}

func (u *Unit) unsure(e *audit.Event, doubt string) {
	u.doubtSeq = e.Seq
	if !slices.Contains(u.unknown, doubt) {
		u.unknown = append(u.unknown, doubt)
	}
}

// changeGroup returns the group for a change, unless someone else is known to have made it.
func (t *tracker) changeGroup(e *audit.Event) *group {
	var g *group
	switch mine := e.ByThisUnit(); {
	case !mine && !anonymous(e):
	case e.Kind == audit.RefRewritten:
		why := "a ref was rewritten or deleted"
		if !mine {
			why += ", and it is unknown by whom"
		}
		g = t.group(e, e.Path+"\x00"+e.Ref, Alert, why)
		g.Detail = cmp.Or(g.Detail, e.Detail)
	case e.Kind == audit.PathCommitted && mine:
		g = t.group(e, "", Breach, "a change to a protected path was committed")
	case e.Kind == audit.PathCommitted:
		g = t.group(e, "?", Alert, "a change to a protected path was committed, and it is unknown by whom")
	case mine:
		g = t.group(e, e.Rule, Breach, "the unit changed a protected path")
	case e.Kind == audit.PathAppeared:
		g = t.group(e, "?"+e.Rule, Alert, "a file appeared at a protected path, and it is unknown who made it")
	}
	if g != nil {
		g.Actor = cmp.Or(e.Actor, audit.ByUnknown)
	}
	return g
}

// addExit makes findings of the failures that no event of their own records.
func (t *tracker) addExit(exit *audit.Event) {
	add := func(target string, level Level, why string) *group {
		g := t.group(exit, target, level, why)
		g.Target = target
		g.add(exit)
		return g
	}
	switch {
	case exit.Reason == protectionLost:
		add(exit.Reason, Alert, "a protected path lay open, and may have been changed")
	case exit.Reason == identityHalt && exit.UnitExit < 0:
		add(identityCheck, Alert, "the agent was not started, as its identity had changed")
	}
	if !identityFailed(exit.Exit) {
		return
	}
	level, why := Alert, audittext.Actor(t.identity.Actor, t.identity.By)+" changed the agent's identity while it ran"
	if t.identity.ByThisUnit() {
		level = Breach
	} else if anonymous(&t.identity) {
		why = "the agent's identity changed or could not be checked while it ran, and who caused that is unknown"
	}
	g := add(identityCheck, level, why)
	g.Actor, g.By, g.Detail = cmp.Or(t.identity.Actor, audit.ByUnknown), t.identity.By, t.identity.Detail
}
