package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/state"
)

func newDiscardCommand() *cobra.Command {
	return onStage(&cobra.Command{
		Use:   "discard UNIT",
		Short: "Delete a staged unit's changes",
		Long:  "Delete a staged unit's changes and commits. Its audit log stays, and no apply is undone.",
	}, func(cmd *cobra.Command, unit state.Unit) error {
		progress, err := stage.Dir(unit.Dir).Discard()
		if err != nil {
			return err
		}
		note := map[stage.Progress]string{
			stage.PartlyApplied: "; what an interrupted apply wrote stays in the workspace",
			stage.Applied:       "; it had been applied, and that stands",
		}[progress]
		fmt.Fprintf(cmd.ErrOrStderr(), "discarded the stage of %s%s\n", unit.ID, note)
		return nil
	})
}
