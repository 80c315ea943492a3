package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/supervisor/internal/scaffold"
	"agent-supervisor/policy"
)

func newInitCommand() *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a first workload file for the current directory",
		Long: `Look at the current directory and write a short ` + policy.FileName + `: its test
command, the expected outputs and CI files to protect, and the secrets to hide.
It suggests the hosts that dependencies come from, and takes an image, ports and
variables from devcontainer.json. An existing workload file is never replaced.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, err := os.OpenRoot(".")
			if err != nil {
				return err
			}
			defer root.Close()
			draft, notes := scaffold.Draft(root.FS())
			if printOnly {
				fmt.Fprint(cmd.OutOrStdout(), draft)
			} else if err := scaffold.Save(draft); err != nil {
				return err
			} else {
				fmt.Fprintf(cmd.OutOrStdout(), "wrote %s; read it, then try \"supervisor explain\" and \"supervisor run\"\n", policy.FileName)
			}
			printNotes(notes)
			return nil
		},
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the draft, and write nothing")
	return cmd
}
