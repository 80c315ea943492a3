package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/setup"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

func newPruneCommand() *cobra.Command {
	var o prune.Options
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete what ended units left behind, and show the size of undo's stores and of caches",
		Long: `Delete what ended units left behind, and show the size of each unit's undo store
and each repository's cache. Without flags, only scratch files of crashed runs
go, undo stores whose age is up, and the caches and setup records of
directories that no longer exist. Identity ledgers, agents' logins and images
are never pruned.`,
		Args: cobra.NoArgs,
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, _ []string) error {
			stores, storesErr := prune.Stores(dir, o)
			units, unitsErr := prune.Units(dir, o)
			// A store goes with its unit.
			printPruned(cmd.OutOrStdout(), slices.DeleteFunc(stores, func(store prune.Outcome) bool {
				return slices.ContainsFunc(units, func(unit prune.Outcome) bool { return unit.Kept == "" && strings.HasSuffix(store.Name, unit.Name) })
			}))
			printPruned(cmd.OutOrStdout(), units)
			caches, cachesErr := prune.Caches(dir, o)
			printPruned(cmd.OutOrStdout(), caches)
			worktrees, setupsErr := setup.Prune(dir)
			for _, worktree := range worktrees {
				fmt.Fprintln(cmd.OutOrStdout(), "deleted the record of the setup in", text.Line(worktree))
			}
			return errors.Join(storesErr, unitsErr, cachesErr, setupsErr)
		}),
	}
	cmd.Flags().BoolVar(&o.Logs, "logs", false, "delete ended units with their logs, undo stores and the backups that apply made, unless they hold staged, quarantined or destroyed work")
	cmd.Flags().BoolVar(&o.Undo, "undo", false, "delete what undo keeps of ended units")
	cmd.Flags().BoolVar(&o.Caches, "caches", false, "delete the download and build caches that no unit is using")
	cmd.Flags().BoolVar(&o.All, "all", false, "delete ended units with all that they hold, and the caches")
	cmd.Flags().DurationVar(&o.Age, "older-than", 0, "leave units that started, and caches that were used, less than `TIME` ago")
	return cmd
}

func printPruned(w io.Writer, outcomes []prune.Outcome) {
	for _, o := range outcomes {
		name := text.Line(o.Name)
		if o.Size > 0 {
			name += " (" + megabytes(o.Size) + ")"
		}
		if o.Kept == "" {
			fmt.Fprintln(w, "deleted", name)
		} else {
			fmt.Fprintf(w, "kept %s: %s\n", name, o.Kept)
		}
	}
}
