package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/viewer"
	"agent-supervisor/internal/control"
)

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
