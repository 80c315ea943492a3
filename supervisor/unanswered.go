package supervisor

import (
	"fmt"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/requests"
)

// maxUnanswered bounds the requests that the summary lists.
const maxUnanswered = 3

// judged is what the audit will make of the sealed log.
func (u *Unit) judged() *findings.Unit { return findings.Judge(u.logged(), u.record.events) }

// tellOfRequests adds to the summary what the unit was still asking for when it ended.
func (u *Unit) tellOfRequests() {
	// Judging a long log takes time.
	if !slices.ContainsFunc(u.record.events, func(e audit.Event) bool { return e.Kind == audit.RequestMade }) {
		return
	}
	v, open := &u.verdict, u.judged().Requests
	if len(open) == 0 {
		return
	}
	for _, r := range open[:min(len(open), maxUnanswered)] {
		v.lines = append(v.lines, "a request got no answer; to allow it for the next run: "+requests.Next(u.ID(), r.Want))
	}
	if len(open) > maxUnanswered {
		v.lines = append(v.lines, fmt.Sprintf("so did others, which \"supervisor requests %s\" lists", u.ID()))
	}
	v.remarks = append(v.remarks, fact(uint64(len(open)), "request", "unanswered"))
}
