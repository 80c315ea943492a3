package mounts_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

func Example() {
	workspace, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(workspace)
	if err := os.MkdirAll(workspace+"/tests/golden", 0o755); err != nil {
		log.Print(err)
		return
	}

	layout, err := mounts.Lay(&policy.Policy{Workspace: workspace, Protect: []policy.Rule{{Pattern: "**/golden"}}}, mounts.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	plan, err := layout.Plan(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	for _, guard := range plan.Guards() {
		fmt.Println(strings.TrimPrefix(guard.Path, workspace), guard.Kind)
	}
	// A name is protected whether or not anything is there.
	fmt.Println(plan.Protects("src/golden/new"), plan.Protects("src/main.go"))
	// Output:
	// /tests pinned
	// /tests/golden protected
	// true false
}
