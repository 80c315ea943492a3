package recorder

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestAFloodOfRequestsIsBoundedAndHidesNoAnswer(t *testing.T) {
	var written []audit.Event
	l := begin(t, Options{
		Redact:   func(s string) string { return strings.ReplaceAll(s, testSecret, "[gone]") },
		OnRecord: func(e audit.Event) { written = append(written, e) },
	})
	for i := range 5000 {
		l.Append(audit.Event{Kind: audit.RequestMade, Request: &audit.Request{Want: audit.Want{Mount: fmt.Sprint("/", testSecret, i)}}})
	}
	l.Append(audit.Event{Kind: audit.RequestAnswered, Request: &audit.Request{Want: audit.Want{Sign: true}, Answer: audit.Refused}})
	rig.Must(t, l.Close(audit.Exit{}))
	counts := map[audit.Kind]uint64{}
	for _, e := range written {
		counts[e.Kind] += e.Times()
		if e.Request != nil && strings.Contains(e.Request.Mount, testSecret) {
			t.Fatalf("the log has %q", e.Request.Mount)
		}
	}
	if len(written) < room[newEvent] || len(written) > 2*room[newEvent] || counts[audit.RequestMade] != 5000 || counts[audit.RequestAnswered] != 1 {
		t.Errorf("%d records stand for %v", len(written), counts)
	}
}
