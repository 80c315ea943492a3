package follow_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path"

	"agent-supervisor/internal/git/follow"
	"agent-supervisor/policy"
)

// Find out whether something has committed a change to an AGENTS.md.
func Example() {
	caller, err := policy.LocalCaller()
	if err != nil {
		log.Fatal(err)
	}
	watch, err := follow.Open(follow.Options{Policy: &policy.Policy{Workspace: caller.Dir}, Caller: caller, Unit: "example", Dir: os.TempDir()})
	if err != nil {
		log.Fatal(err)
	}
	// The unit would run here.
	report, err := watch.Finish(context.Background(), func(rel string) bool { return path.Base(rel) == "AGENTS.md" })
	fmt.Println(report.Refs, report.Events, err, watch.Close())
}
