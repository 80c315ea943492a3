package judge

import (
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/fileop"
)

func TestWithoutATimeOfBirthAFileIsAsOldAsItsLastChange(t *testing.T) {
	for script, want := range (table{
		"write conf/goals.tmp":           "wait",
		"read .env.tmp":                  "wait",
		"write src/main":                 "allow",
		"write conf/own; write conf/own": "allow",
	}) {
		w := newWorld(t, "write conf/goals.tmp; write .env.tmp", nil)
		now := time.Now()
		if want == "wait" {
			now = lastChange(&fileop.Entry{File: -1, Name: w.dir + "/" + strings.Fields(script)[1]})
		}
		w.files, w.fresh.now = bornNow{w.files, time.Unix(0, 0)}, func() time.Time { return now }
		if got := w.run(script); got != want {
			t.Errorf("%s: got %s, want %s", script, got, want)
		}
		now = time.Now().Add(settling)
		if got := w.run(script); got != "allow" {
			t.Errorf("%s, once the file has settled: got %s", script, got)
		}
	}
}
