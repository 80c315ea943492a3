package main

import (
	"errors"

	"github.com/spf13/cobra"
)

// newWhyCommand only gives the help: inside a unit, supervisor.Init takes the command over.
func newWhyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "why", Short: "Inside a unit, print its rules and why each thing was refused", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New(`"why" is for an agent inside a unit; on the host, see "supervisor audit UNIT"`)
		},
	}
}
