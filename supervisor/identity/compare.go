package identity

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/identity/receipt"
)

// State is an agent's identity-defining files: contents by facet, then by
// path. The facets are "values", "goals", "commitments", "policies",
// "capabilities" and "architecture".
type State map[string]map[string][]byte

// Edit says what became of a statement: a Markdown list item or paragraph, a
// YAML or JSON leaf, or else a line.
type Edit struct {
	Facet string `json:"facet"`
	Path  string `json:"path"`
	// Kind is "added", "removed", "changed" or "reordered"; for a commitment,
	// "kept", "changed" or "dropped".
	Kind   string `json:"kind"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// Comparison is how two states differ. Its first three fields are those of a Change.
type Comparison struct {
	TouchesIdentity bool
	// ExpansionOnly says that capabilities gained files, and nothing else changed.
	ExpansionOnly bool
	// TightlyBounded says that only line ends, wrapping, a byte order mark,
	// spacing or key order differ, in Markdown prose, YAML or JSON.
	TightlyBounded bool
	// Replaces says that the architecture changed, a facet was emptied, or
	// under half of all statements survive.
	Replaces bool
	Edits    []Edit
	// Commitments has every commitment of the earlier state.
	Commitments []Edit
}

// Compare says how after differs from before. It sees structure, not meaning.
func Compare(before, after State) (Comparison, error) {
	old, err := before.snapshot()
	if err != nil {
		return Comparison{}, err
	}
	now, err := after.snapshot()
	if err != nil {
		return Comparison{}, err
	}
	c := receipt.Compare(old, now)
	return Comparison{c.Touches, c.ExpansionOnly, c.TightlyBounded, c.Replaces != "", edits(c.Edits), edits(c.Commitments)}, nil
}

func (s State) snapshot() (receipt.Snapshot, error) {
	snapshot := receipt.Snapshot{}.Clone()
	for facet, files := range s {
		if !slices.Contains(receipt.Facets, facet) {
			return snapshot, fmt.Errorf("%q is not a facet; use one of: %s", facet, strings.Join(receipt.Facets, ", "))
		}
		for path, content := range files {
			snapshot.Put(facet, path, receipt.Regular, content)
		}
	}
	return snapshot, nil
}

func edits(list []receipt.Edit) []Edit {
	var converted []Edit
	for _, e := range list {
		converted = append(converted, Edit(e))
	}
	return converted
}
