package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/text"
)

func newAuditAckCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "ack UNIT --reason TEXT",
		Short: "Mark a unit's findings as reviewed, so that audit shows only what is new",
		Long: `Mark a unit's findings as reviewed, so that "supervisor audit" shows only what is
new. The log stays as it is. If the unit still runs, what it does later shows again.`,
		Example:           `  supervisor audit ack coder --reason "it wanted the new mirror, which is allowed now"`,
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || reason == "" {
				return errors.New("name one unit and say why, as in \"supervisor audit ack UNIT --reason TEXT\"; to see a unit that is named ack, use its ID")
			}
			store, err := audit.DefaultStore()
			if err != nil {
				return err
			}
			unit, err := store.Find(args[0])
			if err != nil {
				return err
			}
			reviewed, err := findings.Acknowledge(store, unit, reason)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s (%s): %s reviewed\n", text.Line(unit.Name), unit.ID, text.Count(len(reviewed.Findings), "finding"))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "say in `TEXT` why the findings need no more attention")
	return cmd
}
