package continuity

import (
	"encoding/json"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
)

// Step is one change in the ledger. Its text is not yet safe for a terminal.
type Step struct {
	Time        time.Time
	Epoch       int
	StateDigest string
	// Heading is the class and directive, and Details say what changed and who signed.
	Heading string
	Details []string
	// Records are the step's records, each with the bytes that were signed.
	Records []json.RawMessage
}

// History returns every step, with all signatures checked.
func (a *Agent) History() ([]Step, error) {
	h, err := a.history()
	var steps []Step
	for _, s := range h.Steps {
		step := stepOf(s)
		for _, e := range s.Entries {
			record, err := json.Marshal(struct {
				ledger.Record
				Payload   string `json:"payload"`
				Signature string `json:"signature"`
			}{e.Record, e.Sealed.Payload, e.Sealed.Signature})
			if err != nil {
				return steps, err
			}
			step.Records = append(step.Records, record)
		}
		steps = append(steps, step)
	}
	return steps, err
}

func (a *Agent) history() (ledger.History, error) {
	l, err := a.openHistory()
	if err != nil {
		return ledger.History{}, err
	}
	defer l.Close()
	return l.History()
}

func stepOf(s ledger.Step) Step {
	outcome := s.Outcome()
	step := Step{Time: outcome.Time, Epoch: s.To.Epoch, StateDigest: outcome.After, Heading: "first receipt"}
	add := func(detail string) { step.Details = append(step.Details, detail) }
	if c := s.Classification(); c != nil {
		step.Heading = c.Class + " " + c.Directive
		for _, f := range c.Files {
			add(f.Facet + ": " + f.Path + " " + f.Kind)
		}
		if receipt.SumJSON(s.Before.Settings) != receipt.SumJSON(s.After.Settings) {
			add("declaration changed")
		}
		if by := (author{actor: audit.Actor(outcome.Actor), unit: outcome.By}).phrase(); by != "" {
			add("made" + by)
		}
		if c.Inputs.Authorized {
			add("signed by " + strings.Join(c.Inputs.Parties, ", "))
		}
	}
	switch {
	case outcome.Notice != nil && outcome.Notice.Reason != "":
		add("transition: " + outcome.Notice.Reason)
	case outcome.Attestation != nil && outcome.Attestation.Reverts != "":
		add("the halted change was reverted")
	case outcome.After == outcome.Before:
		add("memory changed")
	}
	return step
}
