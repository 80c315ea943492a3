// Package glance sums up a unit for a listing.
package glance

import (
	"os"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// Glance is how a unit is doing. Its text is the unit's, and is not yet safe to show.
type Glance struct {
	// State is running, exited, or crashed if its supervisor left no verdict.
	State string `json:"state"`
	*audit.Exit
	// Branch is the one that the unit's workspace has checked out, or had at the end.
	Branch     string    `json:"branch,omitempty"`
	LastActive time.Time `json:"last_active,omitzero"`
	// Refused counts the refusals that are not noise.
	Refused uint64 `json:"refused"`
}

// Of reads all of a unit's log. The Glance is valid even with an error.
func Of(unit state.Unit) (Glance, error) {
	g := Glance{State: "running"}
	logged := audit.Unit{Dir: unit.Dir}
	running := unit.Running()
	// A line that cannot be read is for "supervisor audit" to report.
	err := audit.Query{}.Read([]audit.Unit{logged}, func(_ audit.Unit, r *audit.Record) error {
		if r.Kind.Blocked() && !r.Noise() {
			g.Refused += r.Times()
		}
		return nil
	})
	g.LastActive = LastActive(unit)
	if running || err != nil {
		g.Branch = branch(unit.Workspace)
		return g, err
	}
	g.State = "crashed"
	g.Exit, err = logged.Exit()
	if g.Exit != nil {
		g.State = "exited"
	}
	if g.Exit != nil && g.Changes != nil {
		g.Branch = g.Changes.Branch
	}
	return g, err
}

// LastActive is when the unit last printed, did or was refused something.
func LastActive(unit state.Unit) (last time.Time) {
	for _, name := range []string{logfile.RecordsName, logfile.OutputName, logfile.ActivityName} {
		if info, err := os.Stat(unit.Path(name)); err == nil && info.ModTime().After(last) {
			last = info.ModTime().UTC()
		}
	}
	return last
}

func branch(workspace string) string {
	home, _ := os.UserHomeDir() // It only ends the search early.
	return gitdir.Branch(workspace, home)
}
