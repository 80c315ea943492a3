package main

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
)

// version is set by the Makefile.
var version = "unreleased"

func describeVersion() string {
	return fmt.Sprintf("%s (%s, %s/%s)", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Println("supervisor", describeVersion()) },
	}
}

// newWhyCommand only gives the help: inside a unit, supervisor.Init takes the command over.
func newWhyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "why", Short: "Inside a unit, print its rules and why each thing was refused", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New(`"why" is for an agent inside a unit; on the host, see "supervisor audit UNIT"`)
		},
	}
}
