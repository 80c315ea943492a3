package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/sandbox"
)

func newDaemonCommand() *cobra.Command {
	var asJSON, force bool
	status := &cobra.Command{
		Use: "status", Short: "Say whether the daemon runs, and for which units", Args: cobra.NoArgs,
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, _ []string) error {
			statuses, err := sandbox.Daemons(cmd.Context(), string(dir))
			if len(statuses) == 0 && !asJSON {
				fmt.Println("not running; the next run starts it")
			}
			for _, s := range statuses {
				if asJSON {
					err = errors.Join(err, printJSON(os.Stdout, s))
				} else {
					fmt.Printf("running as process %d with %d units, on containerd %s at %s\n", s.PID, len(s.Units), text.Line(s.Version), text.Line(s.Address))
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
