package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

func newTrustCommand() *cobra.Command {
	var name string
	var revoke bool
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Let the workload file here widen the sandbox",
		Long: `A workload file that is merely found may have come with a clone, so it can only
restrict a unit. Trust lets it also set mounts, hosts, secrets and the rest.
It holds for this path and this exact content. "supervisor check" shows what the
file asks for without trusting it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, c, err := openWorkloadFile(name)
			if err != nil {
				return err
			}
			if file == nil {
				return errNoWorkloadFile
			}
			out := cmd.OutOrStdout()
			switch {
			case revoke:
				if err = file.Distrust(c); err == nil {
					fmt.Fprintf(out, "%s is no longer trusted\n", text.Line(file.Path))
				}
			case len(file.Grants) == 0:
				fmt.Fprintf(out, "%s sets nothing that needs trust\n", text.Line(file.Path))
			default:
				if err = file.Trust(c); err == nil {
					fmt.Fprintf(out, "trusted %s, as it now is, to set:\n", text.Line(file.Path))
					err = printGrants(out, file.Grants)
				}
			}
			return err
		},
	}
	addFileFlag(cmd, &name)
	cmd.Flags().BoolVar(&revoke, "revoke", false, "forget every version of the file that was trusted")
	return cmd
}

func printGrants(w io.Writer, grants []policy.Grant) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, grant := range grants {
		fmt.Fprintf(table, "  line %d\t%s\t%s\n", grant.Line, text.Line(grant.Key), text.Line(grant.Value))
	}
	return table.Flush()
}
