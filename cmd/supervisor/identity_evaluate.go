package main

import (
	"github.com/spf13/cobra"

	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/supervisor/identity"
)

func newIdentityEvaluate() *cobra.Command {
	return &cobra.Command{
		Use:   "evaluate",
		Short: "Decide changes: JSON lines {change, policy} in, decisions out",
		Example: `  echo '{"change": {"change_id": "c1", "touches_identity_defining": true},' \
    '"policy": {"require_notice_for_altering": true}}' | supervisor identity evaluate`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return continuity.EvaluateLines(cmd.InOrStdin(), func(d identity.Decision) error { return printJSON(cmd.OutOrStdout(), d) })
		},
	}
}
