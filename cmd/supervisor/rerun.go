package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/state"
)

// tellOfReruns runs before every command. If that takes a UNIT, and is given a name that several have had, it says which is meant.
func tellOfReruns(cmd *cobra.Command, args []string) {
	if len(args) == 0 || !strings.Contains(cmd.Use, "UNIT") {
		return
	}
	if !strings.Contains(cmd.Use, "UNIT...") {
		args = args[:1]
	}
	for _, name := range args {
		if state.CheckName(name) != nil {
			continue
		}
		// The command itself reports what goes wrong here.
		dir, err := state.Open()
		if err != nil {
			return
		}
		if unit, fits, err := dir.FindAmong(name); err == nil && fits > 1 {
			cli.Say(fmt.Sprintf("%d units are named %s; taking the latest, %s", fits, name, unit.ID))
		}
	}
}
