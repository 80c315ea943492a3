package main

import (
	"slices"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/state"
)

// lookUpUnit finds the unit with this ID, or the latest with this name.
func lookUpUnit(ref string) (state.Unit, error) {
	dir, err := state.Open()
	if err != nil {
		return state.Unit{}, err
	}
	return dir.Find(ref)
}

// completeUnit offers the names of units, and the IDs of those that run.
func completeUnit(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	dir, err := state.Open()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	units, _ := dir.Units() // The readable ones are still worth offering.
	var words []string
	for _, unit := range units {
		words = append(words, unit.Name)
		if unit.Running() {
			words = append(words, unit.ID)
		}
	}
	slices.Sort(words)
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}
