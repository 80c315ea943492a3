package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/control"
)

func newAllowCommand() *cobra.Command {
	change := &control.Update{Action: control.Allow}
	cmd := newChangeCommand(change, "Give a running unit a host, a mount or a published port")
	cmd.Example = `  supervisor allow claude --host pypi.org --save
  supervisor allow claude --mount ../library:rw --publish 3000`
	flags := cmd.Flags()
	flags.StringArrayVar(&change.Hosts, "host", nil, "let the unit reach `HOST[:PORT]`, or a group such as @npm")
	flags.StringArrayVar(&change.Mounts, "mount", nil, "show a host path, as `SRC[:DST][:rw]`")
	flags.Var((*portsFlag)(&change.Publish), "publish", "open the unit's `PORT` on the host's loopback")
	flags.BoolVar(&change.Save, "save", false, "also write it to the workload file, for later runs")
	return cmd
}

func newRevokeCommand() *cobra.Command {
	change := &control.Update{Action: control.Revoke}
	cmd := newChangeCommand(change, "Take a host from a running unit, and cut its connections")
	cmd.Flags().StringArrayVar(&change.Hosts, "host", nil, "take `HOST[:PORT]` off the unit's allow list")
	return cmd
}

func newRefuseCommand() *cobra.Command {
	change := &control.Update{Action: control.Refuse}
	cmd := newChangeCommand(change, "Say no to a unit's request, for the rest of its run")
	cmd.Flags().StringArrayVar(&change.Hosts, "host", nil, "refuse the request for `HOST[:PORT]`")
	cmd.Flags().StringArrayVar(&change.Mounts, "mount", nil, "refuse the request for `PATH[:rw]`")
	return cmd
}

func newChangeCommand(change *control.Update, short string) *cobra.Command {
	return &cobra.Command{
		Use:               string(change.Action) + " UNIT [flags]",
		Short:             short,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(change.Hosts)+len(change.Mounts)+len(change.Publish) == 0 {
				return fmt.Errorf("say what to %s, as in: %s UNIT --host example.com", change.Action, cmd.CommandPath())
			}
			unit, err := lookUpUnit(args[0])
			if err != nil {
				return err
			}
			if change.Dir, err = os.Getwd(); err != nil {
				return err
			}
			notes, err := control.Apply(cmd.Context(), unit, *change)
			printNotes(notes)
			return err
		},
	}
}
