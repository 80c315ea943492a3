package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor-kube/internal/cluster"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// onCluster makes a command that takes a job, a pod or a unit's ID, if it takes anything.
func onCluster(t *cluster.Target, use, short string, args cobra.PositionalArgs, run func(*cobra.Command, *cluster.Cluster, string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		c, err := cluster.Open(*t, cli.Say)
		if err != nil {
			return err
		}
		return run(cmd, c, append(args, "")[0])
	}}
}

func newPsCommand(t *cluster.Target) *cobra.Command {
	var all, asJSON bool
	cmd := onCluster(t, "ps [JOB]", "List the namespace's units", cobra.MaximumNArgs(1), func(cmd *cobra.Command, c *cluster.Cluster, ref string) error {
		units, err := c.Units(cmd.Context(), ref)
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		if !asJSON {
			fmt.Fprintln(table, "JOB\tPOD\tNODE\tUNIT\tSTATE")
		}
		for _, u := range units {
			described := string(u.State)
			if u.State == cluster.Ended {
				described = fmt.Sprintf("%s (%d)", u.Reason, *u.Status)
			} else if u.Reason != "" {
				described += ": " + u.Reason
			}
			switch {
			case u.State == cluster.Ended && !all && ref == "":
			case asJSON:
				err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(u))
			default:
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", u.Job, u.Pod, u.Node, text.Line(u.ID), text.Line(described))
			}
		}
		return errors.Join(err, table.Flush())
	})
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list those that have ended too")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each unit")
	return cmd
}

func newLogsCommand(t *cluster.Target) *cobra.Command {
	var follow bool
	cmd := onCluster(t, "logs JOB|POD|UNIT", "Print redacted output", cobra.ExactArgs(1), func(cmd *cobra.Command, c *cluster.Cluster, ref string) error {
		return c.Logs(cmd.Context(), ref, follow, os.Stdout)
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the units end")
	return cmd
}

func newStopCommand(t *cluster.Target) *cobra.Command {
	return onCluster(t, "stop JOB|POD", "Stop units, keeping their logs and changes", cobra.ExactArgs(1), func(cmd *cobra.Command, c *cluster.Cluster, ref string) error {
		return c.Stop(cmd.Context(), ref)
	})
}

func newFetchCommand(t *cluster.Target) *cobra.Command {
	const short = "Bring a job's logs and changes here, and print its units' IDs"
	return onCluster(t, "fetch JOB|POD|UNIT", short, cobra.ExactArgs(1), func(cmd *cobra.Command, c *cluster.Cluster, ref string) error {
		dir, err := state.Open()
		if err != nil {
			return err
		}
		arrivals, err := c.Fetch(cmd.Context(), dir, ref)
		for _, a := range arrivals {
			fmt.Println(a.ID)
			if !a.Log.Sound() {
				cli.Say(fmt.Sprintf("warning: the log of %s is %s: %s", a.ID, a.Log.Status, a.Log.Detail))
			}
			if a.Staged {
				cli.Say(fmt.Sprintf("\"supervisor diff %s\" shows its changes, and \"supervisor apply %[1]s\" takes them", a.ID))
			} else if a.Lost {
				cli.Say(fmt.Sprintf("warning: %s has no changes to fetch: it never started, or was killed before it could save them", a.ID))
			}
		}
		return err
	})
}
