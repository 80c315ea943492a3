package stall

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAProcessThatStaysStoppedEndsAWait(t *testing.T) {
	sleeper := exec.Command("sleep", "1000")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	defer sleeper.Wait()         //nolint:errcheck // it is killed
	defer sleeper.Process.Kill() //nolint:errcheck // it is ours
	pid := sleeper.Process.Pid
	signal := func(signal syscall.Signal) {
		if err := syscall.Kill(pid, signal); err != nil {
			t.Error(err)
		}
		for Look(pid).Stopped != (signal == syscall.SIGSTOP) {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 1e5}, nil) // The test's own clock is not the real one.
		}
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := Watch(t.Context(), "the sleeper", Only(pid))
		defer cancel()
		time.Sleep(time.Minute + period/2)
		for range 5 * looks {
			signal(syscall.SIGCONT)
			signal(syscall.SIGSTOP)
			time.Sleep(period)
		}
		if ctx.Err() != nil {
			t.Fatalf("a process that ran now and then: %v", context.Cause(ctx))
		}
		<-ctx.Done()
		if cause := context.Cause(ctx).Error(); !strings.Contains(cause, fmt.Sprint("kill -CONT ", pid)) || Look(pid).Sound {
			t.Errorf("got %q and %+v", cause, Look(pid))
		}
	})
}
