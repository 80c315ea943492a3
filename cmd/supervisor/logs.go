package main

import (
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/logfile"
)

func newLogsCommand() *cobra.Command {
	var follow bool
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
			return logfile.Replay(cmd.Context(), unit, follow, func(stream string, data []byte) error {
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
	return cmd
}
