// Package attest says which unit made a commit, and signs that for other machines.
package attest

import (
	"fmt"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
)

// Account is what a unit's log says of it, in short. It is the predicate of an attestation, so a
// change to the meaning of a field needs a new predicateType. Its text is not yet safe to show.
type Account struct {
	Unit    string      `json:"unit"`
	Name    string      `json:"name"`
	User    *audit.User `json:"user,omitempty"`
	Started time.Time   `json:"started"`
	Identity
	Policy Policy `json:"policy"`
	// Exit is nil if the unit runs, or has crashed.
	Exit *Exit `json:"exit,omitempty"`
	// Level is that of the most serious finding.
	Level findings.Level `json:"level"`
	// Doubts are the reasons why the log may not tell all.
	Doubts []string `json:"doubts,omitempty"`
	Log    Log      `json:"log"`
}

// Identity is who an agent was at one moment.
type Identity struct {
	Agent       string `json:"agent"`
	Epoch       int    `json:"epoch"`
	StateDigest string `json:"state_digest"`
}

// Exit is how a unit ended.
type Exit struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	Status int       `json:"status"`
	// Checks have no details, since those quote the unit.
	Checks []audit.Check `json:"checks"`
}

// Log names the log that an account was taken from.
type Log struct {
	Status  audit.Status `json:"status"`
	Records uint64       `json:"records"`
	// Key signed the log. For a unit from a cluster it is another than the attestation's.
	Key string `json:"key"`
}

// Commit is one that a unit made, and who the agent then was.
type Commit struct {
	ID string `json:"commit"`
	Identity
}

// Work is a unit's commits, oldest first. The account has the identity that made the first.
type Work struct {
	Account
	Commits []Commit `json:"commits"`
}

// Of returns the account for one commit, if that is among the unit's.
func (w *Work) Of(commit string) (Account, bool) {
	i := slices.IndexFunc(w.Commits, func(c Commit) bool { return c.ID == commit })
	if i < 0 {
		return Account{}, false
	}
	account := w.Account
	account.Identity = w.Commits[i].Identity
	return account, true
}

// Unproven is the error for a log from which nothing can be taken.
type Unproven audit.Verdict

func (u Unproven) Error() string {
	return fmt.Sprintf("the log of unit %s is %s: %s", u.Unit, u.Status, u.Detail)
}

// Read returns a unit's work, from its signed records alone. The log may be open, or left open by a crash.
func Read(unit audit.Unit, key audit.PublicKey) (*Work, error) {
	var r reading
	survey, err := findings.Examine([]audit.Unit{unit}, audit.Query{}, key, func(_ audit.Unit, e *audit.Event) { r.add(e) })
	if err != nil {
		return nil, err
	}
	// This comes after the reading, and so covers all that was read.
	verdict := audit.Verifier{Key: key}.Verify(unit)
	if !verdict.Sound() && verdict.Status != audit.Crashed {
		return nil, Unproven(verdict)
	}
	start, err := unit.Start()
	if err != nil {
		return nil, err
	}
	w := &r.work
	w.Unit, w.Name, w.User = verdict.Unit, start.Name, start.User
	w.Level, w.Doubts = survey[0].Level, survey[0].Doubts()
	w.Policy.describe(start)
	w.Log.Status = verdict.Status
	if w.Exit == nil && verdict.Status == audit.Intact {
		return Read(unit, key) // It has ended meanwhile.
	}
	if len(w.Commits) > 0 {
		w.Identity = w.Commits[0].Identity
	}
	return w, nil
}

// reading gathers a unit's work from its events.
type reading struct {
	work     Work
	identity Identity
}

func (r *reading) add(e *audit.Event) {
	w := &r.work
	w.Log.Records = e.Seq
	switch {
	case e.Start != nil:
		w.Started, w.Log.Key = e.Time, e.Key
	case e.Identity != nil:
		r.identity = Identity{e.Agent, e.Epoch, e.Identity.After}
	case e.Kind == audit.PolicyChanged:
		w.Policy.noteChange(e)
	case e.Kind == audit.GitCommitted:
		for _, id := range e.Commits {
			w.Commits = append(w.Commits, Commit{id, r.identity})
		}
	case e.Exit != nil:
		w.Exit = &Exit{Time: e.Time, Reason: e.Reason, Status: e.Status, Checks: []audit.Check{}}
		for _, check := range e.Checks {
			w.Exit.Checks = append(w.Exit.Checks, audit.Check{Name: check.Name, Passed: check.Passed})
		}
	}
}
