package identity_test

import (
	"fmt"
	"log"
	"os"

	"agent-supervisor/supervisor/identity"
)

// Decide what follows from an edit to an agent's commitments.
func Example() {
	before := identity.State{"commitments": {"promises.md": []byte("- Refund within 5 days.\n- Keep no card numbers.\n")}}
	after := identity.State{"commitments": {"promises.md": []byte("- Refund within 50 days.\n- Keep no card numbers.\n")}}
	c, err := identity.Compare(before, after)
	if err != nil {
		log.Fatal(err)
	}
	decision := identity.Evaluate(
		identity.Change{ID: "c1", TouchesIdentity: c.TouchesIdentity, ExpansionOnly: c.ExpansionOnly, TightlyBounded: c.TightlyBounded},
		identity.Policy{RequireNotice: !c.Replaces, AllowRefinement: true},
	)
	fmt.Println(decision.Class, decision.Directive)
	for _, commitment := range c.Commitments {
		fmt.Println(commitment.Kind, commitment.Before)
	}
	// Output:
	// IDENTITY_ALTERING NOTICE
	// changed Refund within 5 days.
	// kept Keep no card numbers.
}

// Ask of an exported history whether this is still the agent that was trusted.
func ExampleVerify() {
	key, err := os.ReadFile("testdata/v1/key.pub")
	if err != nil {
		log.Fatal(err)
	}
	bundle, err := os.Open("testdata/v1/bundle.jsonl")
	if err != nil {
		log.Fatal(err)
	}
	const head = "0d7ae9166e89d16d706aa3a5e73c22feb7d2c9e2c4357acab51c54b1d10f8bd3" // from "supervisor identity pin"
	report, err := identity.Verify(bundle, identity.Trust{Key: string(key), Since: head})
	bundle.Close()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Continuous, report.Reason)
	// Output: false epoch 2 began with a change that nobody authorized
}
