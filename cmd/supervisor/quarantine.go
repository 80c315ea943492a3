package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/changes/quarantine"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

func newQuarantineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quarantine",
		Short: "List and restore files that earlier releases moved out of a workspace",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newQuarantineListCommand(), newQuarantineRestoreCommand())
	return cmd
}

func newQuarantineListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls [UNIT]",
		Short: "List what is in quarantine",
		Long: `List what is in quarantine. For a unit with no broker whose supervisor died,
also list the suspects: files at protected paths that were not there when it
started. Those are still in the workspace.`,
		Args: cobra.MaximumNArgs(1),
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, args []string) error {
			items, err := quarantine.List(cmd.Context(), string(dir), strings.Join(args, ""))
			if !asJSON && (err == nil || len(items) > 0) {
				return errors.Join(err, printQuarantine(cmd.OutOrStdout(), items))
			}
			for _, item := range items {
				err = errors.Join(err, printJSON(cmd.OutOrStdout(), item))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

func printQuarantine(w io.Writer, items []quarantine.Item) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ITEM\tPATH\tRULE\tCONTENT")
	for _, item := range items {
		if item.Suspect {
			item.ID, item.Content = item.Unit, "suspect, still in place: its supervisor died"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Line(item.ID), text.Line(item.Path), text.Line(item.Rule), text.Line(item.Content))
	}
	return table.Flush()
}

func newQuarantineRestoreCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "restore ITEM|PATH|UNIT...",
		Short: "Put quarantined files back",
		Long: `Put back an item, the latest item taken from a path, or all that was taken from
a unit. Read it first: it may steer an agent, or run on your machine.`,
		Example: "  supervisor quarantine restore .envrc\n  supervisor quarantine restore --force coder",
		Args:    cobra.MinimumNArgs(1),
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, refs []string) error {
			var errs []error
			for _, ref := range refs {
				items, err := quarantine.Find(string(dir), ref)
				errs = append(errs, err)
				for _, item := range items {
					err := quarantine.Restore(string(dir), item, force)
					errs = append(errs, err)
					if err == nil {
						fmt.Fprintln(cmd.OutOrStdout(), "restored", text.Line(item.Path))
					}
				}
			}
			return errors.Join(errs...)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "move whatever is in the way into quarantine")
	return cmd
}
