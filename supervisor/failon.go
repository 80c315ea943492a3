package supervisor

import (
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
)

// checkLevel comes last of all, since the other checks raise findings too.
func (u *Unit) checkLevel() {
	level, v := u.options.FailOnLevel, &u.verdict
	if level == "" || u.session == nil {
		return
	}
	u.ending.decide(&v.Exit)
	exit := audit.Event{Kind: audit.UnitExit, Severity: audit.Info, Time: time.Now(), Exit: &v.Exit}
	judged := findings.Judge(u.logged(), append(u.record.soFar(), exit))
	v.add("fail-on", failOn, judged.Reaching(level))
}

// logged is the unit as the audit knows it.
func (u *Unit) logged() audit.Unit {
	unit := u.site.Unit
	return audit.Unit{ID: unit.ID, Name: unit.Name, Workspace: unit.Workspace, Dir: unit.Dir}
}
