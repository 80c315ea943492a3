package continuity

import (
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/supervisor/identity"
)

// Difference is a change that is not recorded yet, and what would follow from it.
type Difference struct {
	// ID is the proposal's, if the change is one.
	ID string `json:"id,omitempty"`
	identity.Decision
	Files      []receipt.File `json:"files"`
	Statements []receipt.Edit `json:"statements"`
	// Patch is the unified diff of the text files, if it was asked for.
	Patch string `json:"patch,omitempty"`
	// Problems say what was refused from a proposal, and what stands in its way.
	Problems []string `json:"problems,omitempty"`
	// Text shows the change by facet, file and statement, safe for a terminal.
	Text string `json:"-"`
}

// Diff compares the ledger with the files or, given its ID, with the files as a
// proposal would leave them. It writes nothing.
func (a *Agent) Diff(proposalID string, withPatch bool) (Difference, error) {
	j, err := a.judgeNext(proposalID)
	d := Difference{
		ID: proposalID, Decision: j.Decision, Text: j.statements(),
		Files: append([]receipt.File{}, j.Files...), Statements: append([]receipt.Edit{}, j.Edits...),
	}
	if withPatch {
		d.Patch = j.patch()
	}
	return d, err
}

// Proposals is Diff for each proposal that waits, oldest first.
func (a *Agent) Proposals(withPatch bool) ([]Difference, error) {
	proposals, err := a.proposals()
	if err != nil || len(proposals) == 0 {
		return nil, err
	}
	now, err := a.lookAtFacets()
	if err != nil {
		return nil, err
	}
	var all []Difference
	for _, p := range proposals {
		stale := a.stale(now, p)
		d, err := a.Diff(p.ID, withPatch)
		if err != nil && stale == nil {
			return all, err
		}
		for _, refusal := range p.Refused {
			d.Problems = append(d.Problems, "refused "+refusal)
		}
		if stale != nil {
			d.Problems = append(d.Problems, stale.Error())
		}
		all = append(all, d)
	}
	return all, nil
}
