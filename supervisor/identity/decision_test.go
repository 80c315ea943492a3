package identity_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"agent-supervisor/supervisor/identity"
)

// The reference vectors run through the command, in its own tests. These are
// the cases that they leave out.
func TestDigests(t *testing.T) {
	for manifest, c := range map[string]identity.Change{
		`{"change": "c", "class": "REFINEMENT"}`: {ID: "c", TouchesIdentity: true, TightlyBounded: true},
		`{"change": "c", "class": "AUTHORIZED_ALTERING", "parties": ["z", "a"]}`: {
			ID: "c", TouchesIdentity: true, TightlyBounded: true, Authorized: true, Parties: []string{"z", "a"},
		},
		`{"change": "\ud83d\ude00\u007f\u0000\b\f\t<&/", "class": "PRESERVING"}`: {ID: "\U0001F600\x7f\x00\b\f\t<&/"},
	} {
		got := identity.Evaluate(c, identity.Policy{AllowRefinement: true}).Digest
		if want := fmt.Sprintf("%x", sha256.Sum256([]byte(manifest))); got != want {
			t.Errorf("%s: got %s, want %s", manifest, got, want)
		}
	}
}
