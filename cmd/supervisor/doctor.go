package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/doctor"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

func newDoctorCommand() *cobra.Command {
	var asJSON, appArmor bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host will and will not enforce",
		Long:  "Say what this host will and will not enforce. The exit status is 1 if units cannot run.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			user, err := caller.Current()
			if err != nil {
				return err
			}
			if appArmor {
				return doctor.InstallAppArmor(user)
			}
			dir, err := state.Open()
			if err != nil {
				return err
			}
			findings := doctor.Examine(cmd.Context(), dir, user)
			for _, f := range findings {
				if asJSON {
					if err := printJSON(os.Stdout, f); err != nil {
						return err
					}
					continue
				}
				fmt.Printf("%-8s %-14s %s\n", f.Level, f.Check, text.Block(f.Detail))
				if f.Remedy != "" {
					fmt.Printf("%23s remedy: %s\n", "", f.Remedy)
				}
			}
			if !doctor.Healthy(findings) {
				return cli.Status(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	cmd.Flags().BoolVar(&appArmor, "install-apparmor", false, "install the AppArmor profile that rootless runs need on Ubuntu 24.04")
	return cmd
}
