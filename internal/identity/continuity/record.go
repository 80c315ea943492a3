package continuity

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/outbox"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/identity/statement"
	"agent-supervisor/supervisor/identity"
)

// maxEdits bounds the statements that one record lists. Commitments are never cut.
const maxEdits = 500

// noticeTerms is what the caller adds to a decision that needs notice.
type noticeTerms struct {
	halt   bool
	reason string
}

// stored is the private side of a receipt: what the next comparison and its
// notices need, once the files and the workload say something else.
type stored struct {
	V         int                       `json:"v"`
	State     receipt.State             `json:"state"`
	Contents  map[string][]byte         `json:"contents"`
	Addresses map[string]outbox.Address `json:"addresses"`
}

func (a *Agent) statePath(digest string) string { return a.location.path("states", digest+".json") }

func (a *Agent) store(now observation) error {
	s := stored{ledger.Version, now.State, map[string][]byte{}, a.addresses}
	for digest, content := range now.Contents {
		if _, isText := statement.Text(content); isText {
			s.Contents[digest] = content
		}
	}
	return ledger.Save(a.statePath(now.digest), s)
}

func (a *Agent) loadPrior(digest string) (prior, error) {
	s, err := ledger.Load[stored](a.statePath(digest))
	if err != nil {
		return prior{}, err
	}
	intact := s.State.Digest() == digest
	for sum, content := range s.Contents {
		intact = intact && receipt.Sum(content) == sum
	}
	if !intact {
		return prior{}, fmt.Errorf("%s is not the state that the last receipt names", a.statePath(digest))
	}
	return prior{receipt.Snapshot{State: s.State, Contents: s.Contents}, s.Addresses}, nil
}

// startLedger writes the first receipt.
func (a *Agent) startLedger(l *ledger.Ledger, now observation) error {
	if err := a.store(now); err != nil {
		return err
	}
	draft, err := l.Draft(now.State, now.memory, ledger.Record{Type: ledger.TypeReceipt, Receipt: &now.State})
	if err == nil {
		err = l.Commit(draft)
	}
	if err != nil {
		return fmt.Errorf("cannot begin the identity ledger: %w", err)
	}
	return a.location.bind()
}

// record adds a change to the ledger, and starts its notices on their way.
func (a *Agent) record(l *ledger.Ledger, j judgement, r noticeTerms) error {
	if j.Verdict == identity.NoStateChange || j.forgotten() || r.halt && l.Halted == j.inputs.ID {
		return nil
	}
	records := j.records(l.Position, r)
	for i := range records {
		records[i].Actor, records[i].By = string(cmp.Or(j.by.actor, audit.ByUnknown)), j.by.unit
	}
	draft, err := l.Draft(j.now.State, j.now.memory, records...)
	if err != nil {
		return err
	}
	moves := j.Touches && !r.halt
	if moves {
		err = a.store(j.now)
	}
	if draft.Last.Notice != nil {
		for party, to := range j.prior.addresses {
			err = errors.Join(err, outbox.Queue(l, draft.Last, party, to))
		}
	}
	if err == nil {
		err = l.Commit(draft)
	}
	if err != nil {
		return fmt.Errorf("cannot record the change of identity: %w", err)
	}
	if moves {
		_ = os.Remove(a.statePath(j.Change.Before)) // it would only take room
	}
	if draft.Last.Notice == nil {
		return nil
	}
	return a.post(l, true)
}

// post hands the sender whatever waits in the outbox.
func (a *Agent) post(l *ledger.Ledger, urgent bool) error {
	items, err := outbox.Pending(l)
	a.sender.Send(items, l.Key, urgent)
	return err
}

func (j judgement) records(at ledger.Position, r noticeTerms) []ledger.Record {
	var records []ledger.Record
	if j.Touches {
		records = append(records, ledger.Record{Type: ledger.TypeReceipt, Receipt: &j.now.State})
	}
	listed := min(len(j.Edits), maxEdits)
	c := ledger.Classification{
		Inputs: ledger.Inputs(j.inputs), Policy: ledger.Policy(j.policy),
		Verdict: string(j.Verdict), Class: string(j.Class), Directive: string(j.Directive), Digest: j.Digest,
		Replaces: j.Replaces, Files: j.Files, Edits: j.Edits[:listed], Omitted: len(j.Edits) - listed,
	}
	if j.TightlyBounded {
		c.Diff = j.patch()
	}
	records = append(records, ledger.Record{Type: ledger.TypeClassification, Classification: &c})
	if j.Verdict != identity.NoticeRequired {
		attestation := ledger.Attestation{}
		if j.inputs.Authorized {
			attestation.Signatures = j.signatures
			attestation.Commitments = slices.DeleteFunc(slices.Clone(j.Commitments), func(e receipt.Edit) bool { return e.Kind == receipt.Kept })
		}
		if !j.Touches {
			attestation.Reverts = at.Halted
		}
		return append(records, ledger.Record{Type: ledger.TypeAttestation, Attestation: &attestation})
	}
	notice := ledger.Notice{
		Parties: j.inputs.Parties, OldEpoch: at.Epoch, NewEpoch: at.Epoch + 1, Halted: r.halt,
		Replaces: j.Replaces, Reason: r.reason, Commitments: append([]receipt.Edit{}, j.Commitments...),
	}
	if r.halt {
		notice.NewEpoch = at.Epoch
	}
	return append(records, ledger.Record{Type: ledger.TypeNotice, Notice: &notice})
}
