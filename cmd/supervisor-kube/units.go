package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor-kube/internal/cluster"
	"agent-supervisor/cmd/supervisor-kube/internal/transcript"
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
		if !all && ref == "" {
			units = slices.DeleteFunc(units, cluster.Unit.Past)
		}
		units, notes := cluster.Listed(units)
		for _, note := range notes {
			defer cli.Say(note)
		}
		if asJSON {
			return printJSON(os.Stdout, units)
		}
		return printTable(os.Stdout, units)
	})
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list those that have ended too")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each unit")
	return cmd
}

func printJSON(to io.Writer, units []cluster.Unit) error {
	for _, u := range units {
		line, err := text.JSON(u)
		if err == nil {
			_, err = fmt.Fprintf(to, "%s\n", line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// printTable leaves a dash where nothing is known, so that the columns stay in place.
func printTable(to io.Writer, units []cluster.Unit) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JOB\tPOD\tNODE\tUNIT\tSTATE\tFINDINGS\tTOKENS\tINDEX\tTASK")
	for _, u := range units {
		described, findings, tokens := string(u.State), "", ""
		if u.State == cluster.Ended {
			described = fmt.Sprintf("%s (%d)", u.Reason, *u.Status)
		} else if u.Reason != "" {
			described += ": " + u.Reason
		}
		if u.Tally != nil {
			findings, tokens = u.Level, text.Tokens(u.Tokens)
			if u.Findings > 0 {
				findings = fmt.Sprintf("%s (%d)", u.Level, u.Findings)
			}
		}
		cells := []string{u.Job, u.Pod, u.Node, u.ID, described, findings, tokens, u.Index, text.Cut(u.Task, 80)}
		for i, cell := range cells {
			cells[i] = text.Line(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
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
	return onCluster(t, "stop JOB|POD|UNIT", "Stop units, queued ones too, keeping their logs and changes", cobra.ExactArgs(1), func(cmd *cobra.Command, c *cluster.Cluster, ref string) error {
		return c.Stop(cmd.Context(), ref)
	})
}

func newFetchCommand(t *cluster.Target) *cobra.Command {
	const short = "Bring a job's logs and changes here, and print its units' IDs"
	var o cluster.FetchOptions
	cmd := onCluster(t, "fetch JOB|POD|UNIT", short, cobra.ExactArgs(1), func(cmd *cobra.Command, c *cluster.Cluster, ref string) error {
		dir, err := state.Open()
		if err != nil {
			return err
		}
		arrivals, err := c.Fetch(cmd.Context(), dir, ref, o)
		var staged []string
		for _, a := range arrivals {
			fmt.Println(a.ID)
			if !a.Log.Sound() {
				cli.Say(fmt.Sprintf("warning: the log of %s is %s: %s", a.ID, a.Log.Status, a.Log.Detail))
			}
			if _, err := os.Stat(a.Path(transcript.Dir)); err == nil {
				cli.Say(fmt.Sprintf("the transcripts of %s are in %s", a.Name, a.Path(transcript.Dir)))
			}
			if a.Staged {
				staged = append(staged, a.ID)
			}
		}
		if len(staged) == 1 {
			cli.Say(fmt.Sprintf("\"supervisor diff %s\" shows its changes, and \"supervisor apply %[1]s\" takes them", staged[0]))
		} else if len(staged) > 1 {
			cli.Say(fmt.Sprintf("\"supervisor diff UNIT\" shows a unit's changes, and \"supervisor apply UNIT\" takes them; the first is named %s", arrivals[0].Name))
		}
		return err
	})
	cmd.Flags().StringVar(&o.Workspace, "workspace", "", "stage the changes in `DIR` (default: where the job was sent from, or else the clone that you are in)")
	cmd.Flags().StringVar(&o.Image, "image", "", "fetch with pods of the image `REF` (default: the job's)")
	cmd.Flags().Int64Var(&o.User, "user", defaultUser, "with --image, the `ID` that the job ran as")
	return cmd
}
