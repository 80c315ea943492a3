package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/prune"
	"agent-supervisor/internal/state"
)

func newPruneCommand() *cobra.Command {
	var logs, all bool
	var age time.Duration
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete what ended units left behind",
		Long: `Delete what ended units left behind.

Without flags, only scratch files of crashed runs go. Identity ledgers, agents'
logins and images are never pruned.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			dir, err := state.Open()
			if err != nil {
				return err
			}
			units, failures := dir.Units()
			abandoned, err := dir.Abandoned()
			failures = errors.Join(failures, err)
			for _, unit := range append(units, abandoned...) {
				if !unit.Running() && time.Since(unit.Started) >= age {
					failures = errors.Join(failures, pruneUnit(unit, logs, all))
				}
			}
			return failures
		},
	}
	cmd.Flags().BoolVar(&logs, "logs", false, "delete ended units with their logs and the backups that apply made, unless they hold staged or quarantined files")
	cmd.Flags().BoolVar(&all, "all", false, "delete ended units with all that they hold")
	cmd.Flags().DurationVar(&age, "older-than", 0, "leave units that started less than `TIME` ago")
	return cmd
}

func pruneUnit(unit state.Unit, logs, all bool) error {
	if err := prune.Scratch(unit); err != nil || !logs && !all {
		return err
	}
	if !all {
		if held, err := prune.Holds(unit); err != nil {
			return err
		} else if held != "" {
			fmt.Printf("kept %s: it holds %s\n", unit.ID, held)
			return nil
		}
	}
	if err := state.Remove(unit.Dir); err != nil {
		return err
	}
	fmt.Println("deleted", unit.ID)
	return nil
}
