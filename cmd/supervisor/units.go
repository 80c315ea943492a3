package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/glance"
	"agent-supervisor/cmd/supervisor/internal/top"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/inherit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// withState is for the commands that begin with the state directory.
func withState(run func(*cobra.Command, state.Dir, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		dir, err := state.Open()
		if err != nil {
			return err
		}
		return run(cmd, dir, args)
	}
}

// lookUpUnit finds the unit with this ID, or the latest with this name.
func lookUpUnit(ref string) (state.Unit, error) {
	dir, err := state.Open()
	if err != nil {
		return state.Unit{}, err
	}
	return dir.Find(ref)
}

// completeUnit offers the names of units, and the IDs of those that run.
func completeUnit(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	dir, err := state.Open()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	units, _ := dir.Units() // The readable ones are still worth offering.
	var words []string
	for _, unit := range units {
		words = append(words, unit.Name)
		if unit.Running() {
			words = append(words, unit.ID)
		}
	}
	slices.Sort(words)
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}

func newLogsCommand() *cobra.Command {
	var follow bool
	var service string
	cmd := &cobra.Command{
		Use:               "logs UNIT",
		Short:             "Print a unit's redacted output",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			unit, err := lookUpUnit(args[0])
			if err != nil {
				return err
			}
			name := logfile.OutputName
			if cmd.Flags().Changed("service") {
				if name, err = serviceOutput(unit, service); err != nil {
					return err
				}
			}
			return logfile.Replay(cmd.Context(), unit, name, follow, func(stream string, data []byte) error {
				to := os.Stdout
				if stream == "stderr" {
					to = os.Stderr
				}
				_, err := to.Write(data)
				return err
			})
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the unit ends")
	cmd.Flags().StringVar(&service, "service", "", "print the output of the unit's service `NAME` instead")
	return cmd
}

// serviceOutput names the file that holds a service's output.
func serviceOutput(unit state.Unit, service string) (string, error) {
	g, err := glance.Of(unit)
	var names []string
	for _, s := range g.Services {
		names = append(names, s.Name)
	}
	switch {
	case slices.Contains(names, service):
		return logfile.ServiceOutputName(service), nil
	case err != nil:
		return "", err
	case len(names) == 0:
		return "", fmt.Errorf("unit %s has no services", unit.ID)
	}
	return "", fmt.Errorf("unit %s has no service %q; choose from %s", unit.ID, service, strings.Join(names, ", "))
}

func newExecCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "exec UNIT -- COMMAND...",
		Short:             "Run another command in a running unit, under the same rules",
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 || cmd.ArgsLenAtDash() > 1 {
				return errors.New("name a unit and a command, as in: supervisor exec UNIT -- sh")
			}
			unit, err := lookUpUnit(args[0])
			if err != nil {
				return err
			}
			status, err := control.Exec(cmd.Context(), unit, args[1:], inherit.Own(), catchSignals)
			if err != nil {
				status = cmp.Or(status, cli.Refused)
			}
			return cli.WithStatus(status, err)
		},
	}
	return cmd
}

func newStopCommand() *cobra.Command {
	var grace time.Duration
	cmd := &cobra.Command{
		Use:               "stop UNIT...",
		Short:             "Stop units, and wait for their verdicts",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			var stopping errgroup.Group
			for _, ref := range args {
				stopping.Go(func() error {
					unit, err := lookUpUnit(ref)
					if err != nil {
						return err
					}
					return control.Stop(cmd.Context(), unit, grace)
				})
			}
			return stopping.Wait()
		},
	}
	cmd.Flags().DurationVar(&grace, "grace", 5*time.Second, "kill a unit that has not ended `TIME` after SIGTERM")
	return cmd
}

func newTopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "top",
		Short: "Watch all units, and attach to them, answer them, stop them or undo them",
		Args:  cobra.NoArgs,
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, _ []string) error {
			return top.Run(cmd.Context(), dir)
		}),
	}
}
