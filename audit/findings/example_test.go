package findings_test

import (
	"fmt"
	"log"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
)

// Rank what a unit tried, as "supervisor audit" does.
func Example() {
	key, err := audit.ReadPublicKey("../testdata/v1/reviewed/key.pem")
	if err != nil {
		log.Fatal(err)
	}
	survey, err := findings.Examine([]audit.Unit{{Dir: "../testdata/v1/reviewed"}}, audit.Query{}, key, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(survey.Verdict())
	for _, f := range survey.Findings() {
		fmt.Printf("%s: %s: %s\n", f.Level, f.Target, f.Why)
	}
	// Output:
	// 1 unit: 1 stumbled. No attempt got through.
	// stumble: /srv/app/AGENTS.md: a write was refused
}
