//go:build !quick

package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox"
)

// TestMain gives the tests a home and a state directory, and nothing of the caller's.
func TestMain(m *testing.M) {
	if os.Args[0] == forgetful {
		result, err := Run(context.Background(), Options{Workload: Workload{Command: []string{"true"}}})
		fmt.Print(result.Status, " ", err)
		return
	}
	// A keeper must not get as far as the scratch directory, and Init has to find the new home.
	sandbox.Init()
	scratch, err := os.MkdirTemp("", "supervisor")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	os.Clearenv()
	if err := errors.Join(os.Setenv("HOME", scratch), os.Setenv("PATH", standardPath)); err != nil {
		panic(err)
	}
	if err := Init(); err != nil {
		panic(err)
	}
	m.Run()
	dir, err := state.Open()
	if err == nil {
		err = sandbox.StopDaemons(context.Background(), string(dir), true)
	}
	if err != nil {
		panic(err)
	}
}

// forgetful is the name under which the tests' program does not call Init.
const forgetful = "forgetful"

func TestAProgramWithoutInitIsRefused(t *testing.T) {
	home := t.TempDir()
	output, err := (&exec.Cmd{Path: "/proc/self/exe", Args: []string{forgetful}, Env: []string{"HOME=" + home}, Dir: home}).Output()
	if err != nil || !strings.HasPrefix(string(output), "125 this program has not called supervisor.Init") {
		t.Errorf("%q, %v", output, err)
	}
	if left, _ := os.ReadDir(home); len(left) > 0 {
		t.Errorf("it made %v", left)
	}
}

func TestCancellingStopsTheUnit(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var both bytes.Buffer
	result, err := Run(ctx, Options{
		Workload: Workload{Workspace: t.TempDir(), Command: []string{"sleep", "1000"}},
		Stdout:   &both, Stderr: &both, OnStart: func(string) { cancel() },
	})
	if err != nil || result.Reason != "stopped" || result.Status != 143 || !strings.Contains(both.String(), "sleep was stopped") {
		t.Errorf("%+v, %v, %q", result, err, both.String())
	}
	if result, err := Run(ctx, Options{Workload: Workload{Workspace: t.TempDir(), Command: []string{"true"}}}); err != nil || result.UnitExit != -1 {
		t.Errorf("with a cancelled context: %+v, %v", result, err)
	}
}

func TestNoGoroutineOutlivesARun(t *testing.T) {
	silent, typing, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer typing.Close()
	defer silent.Close()
	for _, w := range []Workload{
		// The pause lets the watches begin.
		{Command: []string{"sh", "-c", "echo >.envrc; mkfifo p; echo >p & sleep 0.2"}, Hide: []string{"key"}},
		{Command: []string{"sleep", "0.2"}, Guard: "mounts", AllowHosts: []string{"localhost:1"}},
		{Command: []string{"true"}, Staged: true},
		{Command: []string{"no-such-program"}},
		{Command: []string{"true"}, CanaryFiles: []string{"/usr/absent"}},
	} {
		w.Workspace = t.TempDir()
		result, _ := Run(context.Background(), Options{Workload: w, Stdin: silent})
		if result.Unit == "" {
			t.Fatalf("%q did not get far", w.Command)
		}
		// One that has said that it is done may still have to return.
		var left string
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); runtime.Gosched() {
			if left = ourGoroutines(); left == "" {
				break
			}
		}
		if left != "" {
			t.Fatalf("after %q:\n%s", w.Command, left)
		}
	}
}

func ourGoroutines() (stacks string) {
	all := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
		if strings.Contains(stack, "agent-supervisor/") && !strings.Contains(stack, "_test.go") {
			stacks += stack + "\n\n"
		}
	}
	return stacks
}
