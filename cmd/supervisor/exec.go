package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/control"
)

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
			status, err := control.Exec(cmd.Context(), unit, args[1:], catchSignals())
			if err != nil {
				status = cmp.Or(status, refused)
			}
			return withStatus(status, err)
		},
	}
	return cmd
}
