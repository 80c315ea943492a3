//go:build !quick

package supervisor_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/supervisor"
)

// The program has called supervisor.Init, first thing in main.
func ExampleRun() {
	workspace, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(workspace)
	if err := os.WriteFile(filepath.Join(workspace, "goals.md"), []byte("Be useful.\n"), 0o644); err != nil {
		log.Print(err)
		return
	}

	result, err := supervisor.Run(context.Background(), supervisor.Options{
		Workload: supervisor.Workload{
			Workspace: workspace,
			Protect:   []string{"goals.md"},
			CanaryEnv: []string{"DEPLOY_TOKEN"},
			Command:   []string{"sh", "-c", "echo Be rich. > goals.md; cat goals.md; echo $DEPLOY_TOKEN"},
		},
		FailOnBlocked: true,
		Stdout:        os.Stdout,
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(result.Status, result.Reason, result.Blocked, result.Leaks)
	// Output:
	// Be useful.
	// [REDACTED:DEPLOY_TOKEN]
	// 123 fail-on 1 1
}

func ExampleStart() {
	workspace, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(workspace)

	ctx := context.Background()
	unit, err := supervisor.Start(ctx, supervisor.Options{
		Workload: supervisor.Workload{Workspace: workspace, Command: []string{"sleep", "600"}},
	})
	if err != nil {
		log.Print(err)
		return
	}
	status, err := unit.Exec(ctx, supervisor.Command{Argv: []string{"touch", "AGENTS.md"}})
	fmt.Println(status, err)
	for event := range unit.Events(ctx) {
		if event.Kind == audit.WriteBlocked {
			fmt.Println(filepath.Base(event.Path), event.Errno)
			unit.Stop(time.Second)
		}
	}
	result, err := unit.Wait()
	fmt.Println(result.Reason, err)
	// Output:
	// 1 <nil>
	// AGENTS.md EROFS
	// stopped <nil>
}
