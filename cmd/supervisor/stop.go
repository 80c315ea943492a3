package main

import (
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"agent-supervisor/internal/control"
)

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
