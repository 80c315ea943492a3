package supervisor

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"agent-supervisor/internal/state"
	"agent-supervisor/sandbox"
)

// TestMain gives the tests a home and a state directory, and nothing of the caller's.
func TestMain(m *testing.M) {
	scratch, err := os.MkdirTemp("", "supervisor")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	os.Clearenv()
	if err := errors.Join(os.Setenv("HOME", scratch), os.Setenv("PATH", standardPath)); err != nil {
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

func TestPrecedenceOfCauses(t *testing.T) {
	for _, c := range []struct {
		noted []cause
		want  cause
	}{
		{nil, exited},
		{[]cause{stopped, timedOut}, timedOut},
		{[]cause{timedOut, appeared, failOn}, appeared},
		{[]cause{identityChanged, failed, timedOut}, failed},
	} {
		e := ending{decisive: exited}
		for _, cause := range c.noted {
			e.note(cause, nil)
		}
		if e.cause() != c.want {
			t.Errorf("%v gives %v, want %v", c.noted, e.cause(), c.want)
		}
	}
}
