package supervisor

import (
	"fmt"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/text"
)

// checkLevel comes last of all, since the other checks raise findings too.
func (u *Unit) checkLevel() {
	level, v := u.options.FailOnLevel, &u.verdict
	if level == "" || u.session == nil {
		return
	}
	u.ending.decide(&v.Exit)
	exit := audit.Event{Kind: audit.UnitExit, Severity: audit.Info, Time: time.Now(), Exit: &v.Exit}
	unit := u.site.Unit
	judged := findings.Judge(audit.Unit{ID: unit.ID, Name: unit.Name, Workspace: unit.Workspace, Dir: unit.Dir}, append(u.record.soFar(), exit))
	reached := slices.DeleteFunc(judged.Findings, func(f *findings.Finding) bool { return level.Above(f.Level) })
	v.add("fail-on", failOn, describeWorst(reached))
}

// describeWorst returns "" if there is no finding.
func describeWorst(all []*findings.Finding) string {
	if len(all) == 0 {
		return ""
	}
	const room = 200
	worst := text.Line(fmt.Sprintf("%s: %s: %s", all[0].Level, text.Cut(all[0].Target, room), all[0].Why))
	if len(all) > 1 {
		worst += "; and " + text.Count(len(all)-1, "more finding")
	}
	return worst
}
