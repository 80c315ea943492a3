package judge

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// survey has the surveyor walk that a rename asks for.
func (w *world) survey(line string) {
	w.t.Helper()
	c, err := w.parse(line)
	defer c.close()
	rig.Must(w.t, err)
	d := w.Decide(w.plan, &c.Change)
	if d.Action != Survey {
		w.t.Fatalf("%s: got %+v, and no survey", line, d)
	}
	d.Surveyor.Begin()
	w.t.Cleanup(d.Surveyor.End)
	d.Surveyor.Walk()
}

// Among packages the unit may write an AGENTS.md, but it may not move one out of there.
func TestALargeDirectoryIsJudgedAsItIsAfterItsSurvey(t *testing.T) {
	t.Parallel()
	const (
		big     = "node_modules/big"
		move    = "mv " + big + " out"
		refused = "refuse out/sub/AGENTS.md: **/AGENTS.md"
	)
	var tree strings.Builder
	fmt.Fprintf(&tree, "mkdir node_modules; mkdir %[1]s; mkdir %[1]s/sub; mkdir node_modules/p; write node_modules/p/AGENTS.md;", big)
	for i := range maxWalked + 1 {
		fmt.Fprintf(&tree, "link src/main %s/%d;", big, i)
	}
	w := newWorld(t, tree.String(), nil)
	for _, row := range []struct{ before, meanwhile, want, restore string }{
		{"", "", "allow", "mv out " + big},
		{"", "write src/x; mkdir " + big + "/sub/d; rmdir " + big + "/sub/d; write " + big + "/sub/log", "allow", "mv out " + big + "; rm " + big + "/sub/log"},
		{"", "write " + big + "/sub/AGENTS.md", refused, "rm " + big + "/sub/AGENTS.md"},
		{"", "swap node_modules/p " + big + "/sub", refused, "swap node_modules/p " + big + "/sub"},
		{"", "swap " + big + "/sub node_modules/p", refused, "swap node_modules/p " + big + "/sub"},
		{"", "link node_modules/p/AGENTS.md " + big + "/sub/AGENTS.md", refused, "rm " + big + "/sub/AGENTS.md"},
		{"mv " + big + " node_modules/away", "", "survey", ""},
	} {
		t.Run(row.meanwhile, func(t *testing.T) {
			w.t = t
			w.survey(move)
			if row.before != "" {
				// While it has another name, what is put in it goes unnoted. So the survey is stale.
				w.survey(row.before)
				w.run(row.before)
				rig.Must(t, w.force("mv node_modules/away "+big))
			}
			for _, line := range lines(row.meanwhile) {
				if outcome, made := w.try(line); !made {
					t.Fatalf("%s: %s", line, outcome)
				}
			}
			if got := w.run(move); got != row.want {
				t.Errorf("got %q, want %q", got, row.want)
			}
			for _, line := range lines(row.restore) {
				rig.Must(t, w.force(line))
			}
		})
	}

	// What the survey itself finds is an objection for as long as it is there.
	w.t = t
	rig.Must(t, w.force("write "+big+"/sub/AGENTS.md"))
	if outcome := w.run(move); outcome == "survey" { // It may be met before the walk is cut short.
		w.survey(move)
	}
	if got := w.run(move); got != refused {
		t.Errorf("got %q", got)
	}
}
