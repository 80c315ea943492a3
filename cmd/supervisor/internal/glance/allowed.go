package glance

import (
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
)

// Allowed says who ran a unit, and what it was allowed. Its words are not yet safe to show.
type Allowed struct {
	// Heading is empty for a log that does not say.
	Heading string
	Lines   []audittext.Line
}

// AllowedOf gives a short account of a unit's policy, and of each change to it.
func AllowedOf(unit audit.Unit) (Allowed, error) {
	start, err := unit.Start()
	if err != nil || start.Policy == nil {
		return Allowed{}, err
	}
	a := Allowed{runBy(start), audittext.Policy(start.Policy)}
	err = audit.Query{Kinds: []audit.Kind{audit.PolicyChanged}}.Read([]audit.Unit{unit}, func(_ audit.Unit, r *audit.Record) error {
		a.Lines = append(a.Lines, audittext.Line{Label: "later", Words: audittext.Event(&r.Event)})
		return nil
	})
	return a, err
}

// Dropped is the part of that which names the project's files that -f set aside, if it did.
func Dropped(start *audit.Start) (a Allowed) {
	if start == nil || start.Policy == nil {
		return a
	}
	for _, file := range start.Policy.Files {
		if file.Role == audit.DroppedFile {
			a.Heading, a.Lines = runBy(start), append(a.Lines, audittext.Line{Label: string(file.Role), Words: audittext.PolicyFile(file)})
		}
	}
	return a
}

func runBy(start *audit.Start) string {
	words := fmt.Sprintf("under policy %.12s", start.Policy.Digest)
	if start.User == nil {
		return words
	}
	return "run by " + audittext.User(start.User) + ", " + words
}
