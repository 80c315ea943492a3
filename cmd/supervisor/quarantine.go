package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts/quarantine"
)

func newQuarantineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quarantine",
		Short: "List and restore files that appeared at protected paths",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newQuarantineListCommand(), newQuarantineRestoreCommand())
	return cmd
}

// listedItem is a quarantined item or, with no ID, a suspect that is still in place.
type listedItem struct {
	quarantine.Item
	Suspect bool `json:"suspect,omitempty"`
}

func newQuarantineListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls [UNIT]",
		Short: "List what is in quarantine",
		Long: `List what is in quarantine. For a unit whose supervisor died before its last
sweep, also list the suspects: files at protected paths that were not there when
it started. Those are still in the workspace.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			items, err := listQuarantine(cmd.Context(), args)
			if !asJSON && (err == nil || len(items) > 0) {
				return errors.Join(err, printQuarantine(cmd.OutOrStdout(), items))
			}
			for _, item := range items {
				err = errors.Join(err, printJSON(cmd.OutOrStdout(), item))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

// listQuarantine returns all that it could read, along with any error.
func listQuarantine(ctx context.Context, args []string) ([]listedItem, error) {
	dir, err := state.Open()
	if err != nil {
		return nil, err
	}
	units, damage := dir.Units()
	if len(args) > 0 {
		unit, err := dir.Find(args[0])
		if err != nil {
			return nil, err
		}
		units, damage = []state.Unit{unit}, nil
	}
	var listed []listedItem
	for _, unit := range units {
		items, itemErr := quarantine.List(unit)
		for _, item := range items {
			listed = append(listed, listedItem{Item: item})
		}
		suspects, suspectErr := quarantine.Suspects(ctx, unit)
		for _, item := range suspects {
			listed = append(listed, listedItem{item, true})
		}
		damage = errors.Join(damage, itemErr, suspectErr)
	}
	return listed, damage
}

func printQuarantine(w io.Writer, items []listedItem) error {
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
		RunE: func(cmd *cobra.Command, refs []string) error {
			dir, err := state.Open()
			if err != nil {
				return err
			}
			var errs []error
			for _, ref := range refs {
				items, err := findQuarantined(dir, ref)
				errs = append(errs, err)
				for _, item := range items {
					err := quarantine.Restore(dir, item, force)
					if errs = append(errs, err); err == nil {
						fmt.Fprintln(cmd.OutOrStdout(), "restored", text.Line(item.Path))
					}
				}
			}
			return errors.Join(errs...)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "move whatever is in the way into quarantine")
	return cmd
}

// findQuarantined returns, of the items that ref names, the latest for each path.
func findQuarantined(dir state.Dir, ref string) ([]quarantine.Item, error) {
	units, damage := dir.Units()
	unit, _ := dir.Find(ref) // it may well be a path
	path, err := filepath.Abs(ref)
	if err != nil {
		return nil, err
	}
	if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		path = filepath.Join(parent, filepath.Base(path))
	}
	var found []quarantine.Item
	for _, u := range units {
		items, err := quarantine.List(u)
		damage = errors.Join(damage, err)
		for _, item := range items {
			if item.ID == ref || item.Path == path || u.ID == unit.ID {
				found = append(slices.DeleteFunc(found, func(old quarantine.Item) bool { return old.Path == item.Path }), item)
			}
		}
	}
	if len(found) == 0 {
		return nil, errors.Join(fmt.Errorf("nothing in quarantine goes by %q; \"supervisor quarantine ls\" lists what does", ref), damage)
	}
	return found, nil
}
