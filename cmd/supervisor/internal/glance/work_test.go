package glance

import (
	"fmt"
	"testing"

	"agent-supervisor/audit"
)

func TestListingsCountWhatTheyLeaveOut(t *testing.T) {
	w := Work{Branch: "fix", Committed: 3,
		Commits: []Commit{{"0123456789abcdef", "refs/heads/fix", "Fix it"}, {"fedcba9876543210", "refs/heads/other", "Try something else as well"}},
		Changes: &audit.Changes{Added: 99, Deleted: 1, Approximate: true, Files: []audit.ChangedFile{
			{Path: "Makefile", Status: "added", Runs: "build script"}, {Path: "a.c", Status: "added"}, {Path: "b.c", Status: "deleted"}}}}
	for got, want := range map[string]string{
		w.Heading():             "on fix, 3 commits, about 100 files changed (99 added, 1 deleted)",
		fmt.Sprint(w.Brief(40)): "[{commits Fix it; and 2 more } {may run Makefile (build script) } {files a.c, b.c, and 97 more }]",
		fmt.Sprint(w.Lines()): "[{commit 0123456789ab Fix it } {commit fedcba987654 Try something else as well (on other) } { and 1 more commit } " +
			"{added Makefile build script} {added a.c } {deleted b.c } { and 97 more files }]",
		Work{Changes: &audit.Changes{}}.Heading():      "no file changed",
		fmt.Sprint(Work{}.Heading(), Work{}.Brief(40)): "[]",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
