package recorder

import (
	"fmt"
	"slices"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
)

func TestEveryCommitIsNamedOnce(t *testing.T) {
	f := begin(t, Options{})
	var made []string
	commit := func() {
		made = append(made, fmt.Sprintf("%064x", len(made)))
		for range 2 {
			f.Append(audit.Event{Kind: audit.GitCommitted, Commits: made[len(made)-1:]})
		}
	}
	commit()
	if records := f.events(audit.GitCommitted); len(records) != 1 {
		t.Errorf("the first commit has %d records at once", len(records))
	}
	const ofFirstEpoch = promptRecords + 10
	for len(made) <= logfile.MaxCommits {
		if len(made) == ofFirstEpoch {
			f.SetIdentity("agent", 2)
		}
		commit()
	}
	if f.size > 64<<10 || !f.Made(made[0]) || f.Made(made[logfile.MaxCommits]) {
		t.Errorf("commits took %d bytes from refusals, or Made is wrong", f.size)
	}
	f.end()

	var named []string
	for _, e := range f.events(audit.GitCommitted) {
		if (e.Epoch == 2) != (len(named) >= ofFirstEpoch) {
			t.Errorf("commit %d has epoch %d", len(named), e.Epoch)
		}
		named = append(named, e.Commits...)
	}
	if !slices.Equal(named, made[:logfile.MaxCommits]) || len(f.events(audit.Gap)) == 0 {
		t.Errorf("%d of %d commits are named, with %d gaps", len(named), len(made), len(f.events(audit.Gap)))
	}
}
