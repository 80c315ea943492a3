//go:build !quick

package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
)

// Any other program calls Init first thing in main.
func TestMain(m *testing.M) {
	sandbox.Init()
	m.Run()
}

// printer is told what the unit does.
type printer struct{}

func (printer) Record(e audit.Event) { fmt.Println(e.Kind, filepath.Base(e.Path)) }
func (printer) Did(audit.Activity)   {}
func (printer) Failed(err error)     { log.Print(err) }
func (printer) Lost(err error)       { log.Print(err) }

// This is the core of what package supervisor does, without its log, redactor and checks.
func Example() {
	scratch, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(scratch)
	if err := run(context.Background(), scratch+"/state", scratch+"/work"); err != nil {
		log.Print(err)
	}
	// Output:
	// write.blocked goals.md
	// status 1
}

func run(ctx context.Context, state, workspace string) error {
	if err := errors.Join(os.Mkdir(state, 0o700), os.Mkdir(workspace, 0o700)); err != nil {
		return err
	}
	launcher, err := sandbox.Containerd(state, "", "")
	if err != nil {
		return err
	}
	defer sandbox.StopDaemons(ctx, state, true) //nolint:errcheck // it also stops when idle
	p := &policy.Policy{Workspace: workspace, Protect: []policy.Rule{{Pattern: "goals.md"}}}
	layout, err := mounts.Lay(p, mounts.Options{Own: sandbox.HostMounts(), Deny: launcher.Private(), Broker: true})
	if err != nil {
		return err
	}
	plan, err := layout.Plan(ctx)
	if err != nil {
		return err
	}

	id := fmt.Sprint("example-", os.Getpid())
	box, err := sandbox.Create(ctx, launcher, sandbox.Config{
		ID: id, Dir: state, StateDir: state, Policy: p, Caller: policy.Caller{StateDir: state, LookupEnv: os.LookupEnv}, Layout: layout, Observer: printer{},
	})
	if err != nil {
		return err
	}
	defer box.Close()
	if err := box.Guard(ctx, plan, nil); err != nil {
		return err
	}
	defer box.Finish(ctx) //nolint:errcheck // the command has ended
	if err := box.Start(ctx); err != nil {
		return err
	}

	command, err := box.Spawn(ctx, sandbox.Command{Argv: []string{"/usr/bin/touch", "goals.md"}, Dir: workspace, Main: true})
	if err != nil {
		return err
	}
	status, err := command.Wait(ctx)
	fmt.Println("status", status)
	return err
}
