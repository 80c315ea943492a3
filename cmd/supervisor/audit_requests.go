package main

import (
	"fmt"
	"io"
	"slices"

	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor/internal/answer"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/text"
)

// printRequests goes through all units, as one that only asked for something ranks low.
func printRequests(out io.Writer, survey findings.Survey, all bool) {
	room, omitted := auditScreenFindings, 0
	for _, u := range survey {
		for _, r := range u.Requests {
			if !all && room == 0 {
				omitted++
				continue
			}
			room--
			fmt.Fprintf(out, "\nREQUEST  %s: %s%s\n", text.Line(u.Name), requests.For(r.Want).Wants(), auditTimes(r.Count))
			if r.Reason != "" {
				fmt.Fprintf(out, "  %-8s  %s\n", "reason", text.Line(r.Reason))
			}
			fmt.Fprintf(out, "  %-8s  %s\n", "allow", answer.Command(u, r))
		}
	}
	if omitted > 0 {
		fmt.Fprintf(out, "\nAnd %s, which \"supervisor requests\" lists.\n", text.Count(omitted, "more request"))
	}
}

// printNotifyFailure gives one, as the same command fails for every unit.
func printNotifyFailure(out io.Writer, survey findings.Survey) {
	if i := slices.IndexFunc(survey, func(u *findings.Unit) bool { return u.NotifyFailure != "" }); i >= 0 {
		u := survey[i]
		fmt.Fprintf(out, "\n%s\n", text.Line(fmt.Sprintf("! %s (%s): your notification command failed: %s", u.Name, u.ID, u.NotifyFailure)))
	}
}
