package audit_test

import (
	"fmt"
	"log"
	"os"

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

// Verify the log of every unit in a state directory.
func ExampleStore() {
	store := sampleStore()                                          // or audit.DefaultStore(), for the units of the supervisor command
	key, err := audit.ReadPublicKey("testdata/v1/reviewed/key.pem") // or store.Key(), if the units ran here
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
	os.RemoveAll(string(store))
	// Output: coder intact
}

// sampleStore stands in for a state directory in which one unit has run.
func sampleStore() audit.Store {
	dir, err := os.MkdirTemp("", "state")
	unit := dir + "/units/261226-114806-lxijnf"
	if err == nil {
		err = os.CopyFS(unit, os.DirFS("testdata/v1/reviewed"))
	}
	if err == nil {
		err = os.WriteFile(unit+"/unit.json", []byte(`{"v": 1, "name": "coder"}`), 0o600)
	}
	if err != nil {
		log.Fatal(err)
	}
	return audit.Store(dir)
}
