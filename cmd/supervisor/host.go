package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/doctor"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/sandbox"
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

func newDaemonCommand() *cobra.Command {
	var asJSON, force bool
	status := &cobra.Command{
		Use: "status", Short: "Say whether the daemon runs, and for which units", Args: cobra.NoArgs,
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, _ []string) error {
			statuses, err := sandbox.Daemons(cmd.Context(), string(dir))
			if len(statuses) == 0 && err == nil && !asJSON {
				fmt.Println("not running; the next run starts it")
			}
			for _, s := range statuses {
				if asJSON {
					err = errors.Join(err, printJSON(os.Stdout, s))
				} else {
					fmt.Printf("running as process %d with %s, on containerd %s at %s\n", s.PID, text.Count(len(s.Units), "unit"), text.Line(s.Version), text.Line(s.Address))
				}
			}
			return err
		}),
	}
	status.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	stop := &cobra.Command{
		Use: "stop", Short: "Stop the daemon now, rather than when it is idle", Args: cobra.NoArgs,
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, _ []string) error {
			return sandbox.StopDaemons(cmd.Context(), string(dir), force)
		}),
	}
	stop.Flags().BoolVar(&force, "force", false, "stop it even if that kills units")
	cmd := &cobra.Command{
		Use: "daemon", Short: "Look at or stop the daemon that runs start on demand",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(status, stop)
	return cmd
}
