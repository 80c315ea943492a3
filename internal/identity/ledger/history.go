package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/identity/receipt"
)

// Position is where a history has led.
type Position struct {
	Records int    `json:"records"` // 0 if there is no history
	Last    string `json:"last"`    // the digest of the last record
	// Head is the last record that took effect. A halt does not move it, so
	// the halted change keeps its id, and the signatures given so far.
	Head   string `json:"head"`
	Agent  string `json:"agent"`
	Epoch  int    `json:"epoch"`
	State  string `json:"state"`
	Memory string `json:"memory"`
	// Halted is the id of the change that the agent is halted at.
	Halted string `json:"halted,omitempty"`
}

// To names the change from here to a state.
func (s Position) To(state string) ChangeRef { return ChangeRef{s.Agent, s.Head, s.State, state} }

// past is the position after one more record. agent is the new state's name.
func (s Position) past(r Record, digest, agent string) Position {
	s.Records, s.Last = s.Records+1, digest
	switch {
	case r.Type == TypeNotice && r.Notice.Halted:
		s.Halted = r.Change
	case r.Type == TypeNotice:
		s.Epoch++
		fallthrough
	case r.Type == TypeAttestation, r.Seq == 1:
		s.Head, s.Agent, s.Epoch, s.State, s.Memory, s.Halted = digest, agent, max(s.Epoch, 1), r.After, r.Memory, ""
	}
	return s
}

// Entry is a record whose signature is good.
type Entry struct {
	Record
	Sealed Sealed
}

// Step is the records of one change: a receipt if the state is new, the
// classification, and an attestation or notice. The first step is a receipt alone.
type Step struct {
	Entries       []Entry
	From, To      Position
	Before, After receipt.State
}

// Outcome is the step's last record.
func (s Step) Outcome() Entry { return s.Entries[len(s.Entries)-1] }

// Classification is nil for the first step.
func (s Step) Classification() *Classification {
	if len(s.Entries) < 2 {
		return nil
	}
	return s.Entries[len(s.Entries)-2].Classification
}

// History is a chain that has been checked.
type History struct {
	Position
	Steps []Step
	// Export is the record that ends a bundle.
	Export *Record
	// Size counts the bytes of whole steps. A crash can leave part of one more.
	Size int

	state receipt.State
}

// Replay checks each signature and link of a ledger or bundle.
func Replay(data []byte, key ssh.PublicKey) (History, error) {
	var h History
	var open []Entry
	next, size := h.Position, 0
	for line := range bytes.Lines(data) {
		if line[len(line)-1] != '\n' {
			break
		}
		size += len(line)
		e, err := read(line, key, next)
		if err == nil {
			open = append(open, e)
			err = h.admit(open)
		}
		if err != nil {
			return h, fmt.Errorf("record %d: %w", next.Records+1, err)
		}
		if e.Type == TypeExport {
			h.Export, h.Size = &e.Record, size
			break
		}
		after := h.state
		if open[0].Type == TypeReceipt {
			after = *open[0].Receipt
		}
		next = next.past(e.Record, e.Sealed.Digest(), after.Settings.Agent)
		if e.Type == TypeAttestation || e.Type == TypeNotice || e.Seq == 1 {
			h.Steps = append(h.Steps, Step{open, h.Position, next, h.state, after})
			h.Position, h.Size, open = next, size, nil
			if next.Halted == "" {
				h.state = after
			}
		}
	}
	return h, nil
}

func read(line []byte, key ssh.PublicKey, at Position) (Entry, error) {
	var e Entry
	if json.Unmarshal(line, &e.Sealed) != nil || e.Sealed.V == 0 {
		return e, errors.New("it is not a signed record")
	}
	var err error
	if e.Record, err = e.Sealed.open(key); err != nil {
		return e, err
	}
	if e.Seq != at.Records+1 || e.Prev != at.Last {
		return e, errors.New("it does not follow the record before it")
	}
	return e, nil
}

// admit checks the newest record of an open step against those before it.
func (h *History) admit(open []Entry) error {
	e, first := open[len(open)-1], open[0]
	var previous Type
	if len(open) > 1 {
		previous = open[len(open)-2].Type
	}
	fits := false
	switch e.Type {
	case TypeExport:
		fits = previous == "" && h.Records > 0
	case TypeReceipt:
		fits = previous == "" && e.Receipt.Digest() == e.After
	case TypeClassification:
		fits = previous == TypeReceipt || previous == "" && e.After == h.State
	case TypeAttestation:
		fits = previous == TypeClassification
	case TypeNotice:
		fits = previous == TypeClassification && e.Notice.OldEpoch == h.Epoch
	}
	if e.Seq == 1 {
		fits = fits && e.Type == TypeReceipt
	} else {
		fits = fits && e.Agent == h.Agent && e.Epoch == h.Epoch && e.Change == h.To(e.After).ID()
	}
	if !fits || e.Before != h.State || e.After != first.After {
		return errors.New("it does not fit the history before it")
	}
	return nil
}
