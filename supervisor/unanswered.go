package supervisor

import (
	"fmt"

	"agent-supervisor/internal/requests"
)

// maxUnanswered bounds the requests that the summary lists.
const maxUnanswered = 3

// tellOfRequests adds to the summary what the unit was still asking for when it ended.
func (u *Unit) tellOfRequests() {
	v, open := &u.verdict, u.session.asking.List()
	if len(open) == 0 {
		return
	}
	for _, r := range open[:min(len(open), maxUnanswered)] {
		v.lines = append(v.lines, "a request got no answer; to allow it for the next run: "+requests.Next(u.ID(), requests.WantOf(u.session.redactRequest(r))))
	}
	if len(open) > maxUnanswered {
		v.lines = append(v.lines, fmt.Sprintf("so did others, which \"supervisor requests %s\" lists", u.ID()))
	}
	v.remarks = append(v.remarks, fact(uint64(len(open)), "request", "unanswered"))
}
