package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/policy"
	"agent-supervisor/policy/scaffold"
)

func newInitCommand() *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a first workload file for the current directory",
		Long: `Look at the current directory and write a short ` + policy.FileName + `: its test
command, the expected outputs and CI files to protect, and the secrets to hide.
An existing workload file is never replaced.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			draft := scaffold.Draft(os.DirFS("."))
			if printOnly {
				_, err := fmt.Fprint(cmd.OutOrStdout(), draft)
				return err
			}
			if present := policy.FilesIn("."); len(present) > 0 {
				return fmt.Errorf("%s already exists; edit it, or see a fresh draft with \"supervisor init --print\"", present[0])
			}
			file, err := os.OpenFile(policy.FileName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if err != nil {
				return fmt.Errorf("%w; run it in a directory that you can write to", err)
			}
			_, err = file.WriteString(draft)
			if err := errors.Join(err, file.Close()); err != nil {
				return errors.Join(err, os.Remove(policy.FileName))
			}
			fmt.Fprintf(cmd.OutOrStdout(), "wrote %s; read it, then try \"supervisor explain\" and \"supervisor run\"\n", policy.FileName)
			return nil
		},
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the draft, and write nothing")
	return cmd
}
