package main

import (
	"bufio"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/audit"
	"agent-supervisor/internal/state"
)

func init() { commands = append(commands, newAuditCommand) }

func newAuditCommand() *cobra.Command {
	var filters auditFilters
	cmd := &cobra.Command{
		Use:   "audit [UNIT]",
		Short: "Show what units tried, and what came of it",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := filters.resolve(cmd, args)
			if err != nil {
				return err
			}
			return printBuffered(cmd, func(out *bufio.Writer) error {
				return s.query.Read(s.units, func(_ state.Unit, r *audit.Record) error { return printAuditLine(out, r.Raw) })
			})
		},
	}
	filters.register(cmd)
	cmd.Flags().Bool("json", false, "print the records as they are stored, one JSON object a line")
	return cmd
}
