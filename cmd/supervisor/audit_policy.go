package main

import (
	"fmt"
	"io"

	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor/internal/glance"
	"agent-supervisor/internal/text"
)

// printAllowed says who ran each unit, and what it was allowed. One screen has room only for rules that were dropped.
func (s auditSelection) printAllowed(out io.Writer, survey findings.Survey, all bool) {
	sources, shown := s.byID(), 0
	for _, u := range survey {
		allowed := glance.Dropped(u.Start)
		if all && u.Start != nil {
			var err error
			if allowed, err = glance.AllowedOf(sources[u.ID]); err != nil {
				s.query.OnDamage(err)
			}
		}
		if allowed.Heading == "" || !all && u.Reviewed {
			continue
		}
		if !all && shown == auditScreenFindings {
			fmt.Fprintln(out, "\nMore units ran without their project's rules. Add --all to see them.")
			return
		}
		shown++
		fmt.Fprintf(out, "\n%s\n", text.Line(fmt.Sprintf("%s (%s): %s", u.Name, u.ID, allowed.Heading)))
		for _, l := range allowed.Lines {
			fmt.Fprintln(out, text.Line(fmt.Sprintf("  %-8s  %s", l.Label, l.Words)))
		}
	}
}
