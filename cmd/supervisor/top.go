package main

import (
	"github.com/spf13/cobra"

	"agent-supervisor/cmd/supervisor/internal/top"
	"agent-supervisor/internal/state"
)

func newTopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "top",
		Short: "Watch all units, and attach to them, answer them or stop them",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := state.Open()
			if err != nil {
				return err
			}
			return top.Run(cmd.Context(), dir)
		},
	}
}
