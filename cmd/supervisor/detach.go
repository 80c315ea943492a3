package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
)

// detachedName is the first argument of a supervisor that is in the background.
const detachedName = "supervisor-detached"

func isDetached() bool { return os.Args[0] == detachedName }

// detach runs the same command line in a session of its own, and relays what
// that prints until its unit has started.
func detach() error {
	child := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{detachedName}, os.Args[1:]...),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	stdout, outErr := child.StdoutPipe()
	stderr, errErr := child.StderrPipe()
	if err := errors.Join(outErr, errErr); err != nil {
		return err
	}
	if err := caller.Privileged(child.Start); err != nil {
		return err
	}
	var relay sync.WaitGroup
	relay.Go(func() { _, _ = io.Copy(os.Stderr, stderr) })
	started, err := io.Copy(os.Stdout, stdout)
	relay.Wait()
	if started > 0 || err != nil {
		return err
	}
	if err := child.Wait(); child.ProcessState.ExitCode() < 0 {
		return fmt.Errorf("the unit's supervisor ended: %w", err)
	}
	return exitStatus(child.ProcessState.ExitCode())
}

// reportStart prints the unit's ID, and then lets go of the waiting parent.
func reportStart(asJSON bool) func(unit string) {
	return func(unit string) {
		if asJSON {
			_ = printJSON(os.Stdout, map[string]string{"unit": unit})
		} else {
			fmt.Println(unit)
		}
		if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
			defer null.Close()
			_ = errors.Join(unix.Dup3(int(null.Fd()), 1, 0), unix.Dup3(int(null.Fd()), 2, 0))
		}
	}
}
