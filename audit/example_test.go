package audit_test

import (
	"fmt"
	"log"

	"agent-supervisor/audit"
)

// Check a copy of a unit's directory with the key from "supervisor audit key",
// and list the writes that the unit was refused.
func Example() {
	key, err := audit.ReadPublicKey("testdata/v1/key.pem")
	if err != nil {
		log.Fatal(err)
	}
	unit := audit.Unit{Dir: "testdata/v1/unit"}
	fmt.Println("the log is", audit.Verifier{Key: key}.Verify(unit).Status)

	query := audit.Query{Kinds: []audit.Kind{audit.WriteBlocked}, OnDamage: func(err error) { log.Print(err) }}
	err = query.Read([]audit.Unit{unit}, func(_ audit.Unit, r *audit.Record) error {
		fmt.Printf("%s: refused by the rule %q\n", r.Operation(), r.Rule)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// the log is intact
	// open: refused by the rule "docs"
	// rename: refused by the rule "git config"
	// open: refused by the rule "docs"
}

// Verify the log of every unit that this user has run.
func ExampleStore() {
	store, err := audit.DefaultStore()
	if err != nil {
		log.Fatal(err)
	}
	key, err := store.Key()
	if err != nil {
		log.Fatal(err)
	}
	units, err := store.Units()
	if err != nil {
		log.Print(err) // the others are still listed
	}
	for _, unit := range units {
		fmt.Println(unit.Name, audit.Verifier{Key: key}.Verify(unit).Status)
	}
}
