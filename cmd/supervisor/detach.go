package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/viewer"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/stall"
	"agent-supervisor/internal/terminal"
)

// The first argument of a supervisor that is in the background, with nobody watching or with its parent as the viewer.
const (
	detachedName = "supervisor-detached"
	viewedName   = "supervisor-viewed"
)

// leftRunning is the status of a run that the user left, as a shell gives it
// for a suspended job. It is not 0, so that "run ... && deploy" does not go on.
const leftRunning = 128 + int(syscall.SIGTSTP)

// again prepares the same command line, in a session of its own.
func again(name string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{name}, os.Args[1:]...), SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
}

// watch ends a wait for a supervisor in the background that has been stopped.
func watch(ctx context.Context, child *exec.Cmd) (context.Context, context.CancelFunc) {
	return stall.Watch(ctx, "the unit's supervisor", stall.Only(child.Process.Pid))
}

// runViewed puts the supervisor in the background, and is the first viewer of
// its unit. That is what lets the user leave, and the unit outlive the terminal.
func runViewed(ctx context.Context, t terminal.Terminal) error {
	view, theirs, err := control.NewView(t.Size())
	if err != nil {
		return err
	}
	var lastWords bytes.Buffer
	child := again(viewedName)
	child.Stdin, child.Stderr = theirs, &lastWords
	err = caller.Privileged(child.Start)
	theirs.Close()
	if err != nil {
		return err
	}
	ctx, cancel := watch(ctx, child)
	defer cancel()
	outcome, err := viewer.Show(ctx, view, t, func(s os.Signal) { _ = child.Process.Signal(s) })
	if err != nil || outcome != viewer.Ended {
		reportLeaving(outcome, view.Unit())
		return cmp.Or(err, error(cli.Status(leftRunning)))
	}
	err = statusOf(child)
	_, _ = lastWords.WriteTo(os.Stderr)
	return err
}

// detach puts the supervisor in the background, and relays what that prints until its unit has started.
func detach(ctx context.Context) error {
	child := again(detachedName)
	stdout, outErr := child.StdoutPipe()
	stderr, errErr := child.StderrPipe()
	if err := errors.Join(outErr, errErr); err != nil {
		return err
	}
	if err := caller.Privileged(child.Start); err != nil {
		return err
	}
	ctx, cancel := watch(ctx, child)
	defer cancel()
	go passInterrupts(ctx, child.Process)
	defer context.AfterFunc(ctx, func() { stdout.Close(); stderr.Close() })()
	var relay sync.WaitGroup
	relay.Go(func() { _, _ = io.Copy(os.Stderr, stderr) })
	started, err := io.Copy(os.Stdout, stdout)
	relay.Wait()
	if started > 0 || err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return statusOf(child)
}

// passInterrupts lets the user give up on a start, which a setup can make long.
func passInterrupts(ctx context.Context, child *os.Process) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	select {
	case s := <-signals:
		_ = child.Signal(s) // It may have ended.
	case <-ctx.Done():
	}
}

func statusOf(child *exec.Cmd) error {
	if err := child.Wait(); child.ProcessState.ExitCode() < 0 {
		return fmt.Errorf("the unit's supervisor ended: %w", err)
	}
	return cli.Status(child.ProcessState.ExitCode())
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

func newAttachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "attach UNIT",
		Short: "Bring a running unit's terminal to this one",
		Long: `Bring a running unit's terminal to this one, from wherever it is shown now.

` + viewer.DetachKeys + ` leaves the unit running, and exits with 0. If the unit ends first,
the exit status is that of its run.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			unit, err := lookUpUnit(args[0])
			if err != nil {
				return err
			} else if !unit.Running() {
				return fmt.Errorf("unit %s %w; \"supervisor logs\" prints its output", unit.ID, control.ErrNotRunning)
			}
			outcome, err := viewer.Attach(cmd.Context(), unit)
			if err != nil {
				return err
			} else if outcome != viewer.Ended {
				reportLeaving(outcome, unit.ID)
				return nil
			}
			if err := unit.Wait(); err != nil {
				return err
			}
			exit, err := audit.Unit{Dir: unit.Dir}.Exit()
			if exit == nil {
				return cmp.Or(err, fmt.Errorf("the supervisor of unit %s ended with no verdict", unit.ID))
			}
			return cli.Status(exit.Status)
		},
	}
}

func reportLeaving(outcome viewer.Outcome, unit string) {
	how := "detached"
	if outcome == viewer.TakenOver {
		how = "attached in another terminal"
	}
	printNotes([]string{fmt.Sprintf("%s; to return: supervisor attach %s", how, cmp.Or(unit, "UNIT"))})
}
