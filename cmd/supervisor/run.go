package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/viewer"
	"agent-supervisor/cmd/supervisor/internal/worktree"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/supervisor"
)

type runFlags struct {
	labels, failOn   []string
	output, worktree string
	detach           bool
}

func newRunCommand() *cobra.Command {
	var o supervisor.Options
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [WORKLOAD] [flags] [-- COMMAND...]",
		Short: "Run a workload or a command as a unit",
		Long: `Run a workload or a command as a unit.

The unit gets the workspace with its protected paths read-only, the host's
programs, a private home and /tmp, a clean environment and no network.

In a terminal, ` + viewer.DetachKeys + ` leaves the unit running, and so does closing the
terminal. "supervisor attach" brings it back.

The exit status is the unit's own, or: 123 a check failed, 124 it timed out,
125 the supervisor refused or failed, 126 and 127 as in a shell, 148 you
detached.`,
		Example: `  supervisor run -- make test
  supervisor run --protect tests/golden --canary-env DEPLOY_TOKEN -- ./agent.sh
  supervisor run codex`,
		ValidArgsFunction: completeWorkload,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.apply(&o, args, cmd.ArgsLenAtDash()); err != nil {
				return err
			}
			if err := f.enterWorktree(cmd.Context(), &o); err != nil {
				return err
			}
			o.Stdin, o.Stdout, o.Stderr = os.Stdin, os.Stdout, os.Stderr
			switch t := terminal.Find(os.Stdin, os.Stdout, os.Stderr); {
			case os.Args[0] == detachedName:
				o.Stdin, o.Stdout, o.OnStart = nil, nil, reportStart(o.JSON)
			case os.Args[0] == viewedName:
				first, err := control.InheritViewer()
				if err != nil {
					return err
				}
				o.Stdin, o.Stdout, o.TTY = first, nil, true
			case f.detach:
				return detach(cmd.Context())
			case t.Streams[0] && (t.Streams[2] || o.TTY) && !o.JSON:
				return runViewed(cmd.Context(), t)
			}
			o.Notify, o.Background = true, os.Args[0] == detachedName || os.Args[0] == viewedName
			o.Signals = catchSignals()
			result, err := supervisor.Run(cmd.Context(), o)
			return cli.WithStatus(result.Status, err)
		},
	}
	addWorkloadFlags(cmd, &o.Workload)
	flags := cmd.Flags()
	flags.StringVar(&o.Name, "name", "", "call the unit `NAME` (default: the workload's or the command's)")
	flags.StringArrayVar(&f.labels, "label", nil, "label the unit, as `KEY=VALUE`")
	flags.StringSliceVar(&f.failOn, "fail-on", nil, cli.FailOnUsage)
	flags.StringVar(&o.ExpectIdentity, "expect-identity", "", "refuse to run unless the agent's state has this `DIGEST`")
	flags.StringVar(&f.output, "output", "text", "write `FORMAT`: text, or json for one frame a line")
	flags.BoolVarP(&f.detach, "detach", "d", false, "run in the background, and print the unit's ID")
	flags.BoolVarP(&o.TTY, "tty", "t", false, "give the unit a terminal for \"supervisor attach\", even with --detach")
	flags.StringVar(&f.worktree, "worktree", "", "work in the git worktree and on the branch `NAME`, which are made if need be")
	cmd.MarkFlagsMutuallyExclusive("worktree", "workspace")
	flags.StringVar((*string)(&o.Setup), "setup", "", "run the workload's setup command `WHEN`: auto (the default, when it is due), always or never")
	times := []string{string(supervisor.SetupAuto), string(supervisor.SetupAlways), string(supervisor.SetupNever)}
	_ = cmd.RegisterFlagCompletionFunc("setup", cobra.FixedCompletions(times, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	flags.BoolVarP(&o.Quiet, "quiet", "q", false, "print no notices and no summary")
	flags.StringVar(&o.Address, "address", "", "use the containerd at `SOCKET` (default: $CONTAINERD_ADDRESS, or a private one)")
	flags.StringVar(&o.Runtime, "runtime", "", "have containerd use the runtime `NAME`")
	return cmd
}

func (f runFlags) apply(o *supervisor.Options, args []string, dash int) error {
	if dash >= 0 {
		args, o.Workload.Command = args[:dash], args[dash:]
	}
	if len(args) > 1 {
		return fmt.Errorf("a command goes after --, as in: supervisor run -- %s", strings.Join(args, " "))
	} else if len(args) == 1 {
		o.Workload.Workload = args[0]
	}
	o.JSON = f.output == "json"
	if !o.JSON && f.output != "text" {
		return fmt.Errorf("--output %q: use text or json", f.output)
	}
	failOn, err := cli.ParseFailOn(f.failOn)
	if err != nil {
		return err
	}
	o.FailOnBlocked, o.FailOnCanary, o.FailOnLevel = failOn.Blocked, failOn.Canary, failOn.Level
	o.Address = strings.TrimPrefix(cmp.Or(o.Address, os.Getenv("CONTAINERD_ADDRESS")), "unix://")
	o.Labels, err = cli.Labels(f.labels)
	return err
}

// enterWorktree leaves the rest of the run to go on as if it had been started there.
func (f runFlags) enterWorktree(ctx context.Context, o *supervisor.Options) error {
	if f.worktree == "" {
		return nil
	}
	if name := strings.ReplaceAll(f.worktree, "/", "-"); o.Name == "" && state.CheckName(name) == nil {
		o.Name = name
	}
	if os.Args[0] == detachedName || os.Args[0] == viewedName {
		return nil // The parent has entered it.
	}
	notes, err := worktree.Enter(ctx, f.worktree, o.Workload)
	if !o.Quiet {
		printNotes(notes)
	}
	return err
}

// catchSignals returns the signals that go to the command. A supervisor must
// keep watching, so it is not suspended, and outlives a reader who leaves.
func catchSignals() <-chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGTSTP)
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU)
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH,
	} {
		// Under nohup, a hang-up is not for the unit either.
		if s != syscall.SIGHUP || !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}
