package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/supervisor/internal/answer"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// requestListing is a line of "requests --json".
type requestListing struct {
	Unit string `json:"unit"`
	Name string `json:"name"`
	control.Request
	Ended bool `json:"ended,omitempty"`
}

func newRequestsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "requests [UNIT]",
		Short: "List what units have asked for, and got no answer to",
		Long: `List what units have asked for, and got no answer to.

Answer with "supervisor allow" or "supervisor refuse", or in "supervisor top".
A request stays listed when its unit ends. A reason is the unit's own claim.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			listings, err := listRequests(cmd.Context(), args)
			if asJSON {
				for _, l := range listings {
					line, encoding := text.JSON(l)
					_, printing := fmt.Printf("%s\n", line)
					err = errors.Join(err, encoding, printing)
				}
				return err
			} else if err != nil && len(listings) == 0 {
				return err
			}
			return errors.Join(err, printRequestTable(listings))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

func printRequestTable(listings []requestListing) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "UNIT\tNAME\tWANTS\tASKED\tWAITS\tREASON")
	var advice string
	for _, l := range listings {
		waits := l.Waits(time.Now())
		if l.Ended {
			waits = "ended"
			advice = "\nFor a unit that has ended, allow its next run, as in: " + requests.Next(l.Unit, requests.WantOf(l.Request)) +
				"\n\"supervisor refuse\" closes one request, and \"supervisor audit ack\" all of a unit's.\n"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", l.Unit, text.Line(l.Name), l.Wants(), text.Count(l.Count, "time"), waits, text.Line(l.Reason))
	}
	fmt.Fprint(table, advice)
	return table.Flush()
}

// listRequests lists those of the named unit, or else of all.
func listRequests(ctx context.Context, named []string) (listings []requestListing, err error) {
	dir, err := state.Open()
	if err != nil {
		return nil, err
	}
	units, err := dir.Units()
	if len(named) > 0 {
		units = make([]state.Unit, 1)
		if units[0], err = dir.Find(named[0]); err != nil {
			return nil, err
		}
	}
	for _, unit := range units {
		open, ended, failure := answer.List(ctx, dir, unit)
		err = errors.Join(err, failure)
		for _, request := range open {
			listings = append(listings, requestListing{unit.ID, unit.Name, request, ended})
		}
	}
	return listings, err
}

func newAllowCommand() *cobra.Command {
	change := &control.Update{Action: control.Allow}
	cmd := newChangeCommand(change, "Give a running unit a host, a mount, a protected path, a port, a credential, or git's remotes")
	cmd.Example = `  supervisor allow claude --host pypi.org --save
  supervisor allow claude --mount ../library:rw --publish 3001:3000
  supervisor allow claude --unprotect .github/workflows/ci.yml
  supervisor allow claude --remote push --credential github`
	flags := cmd.Flags()
	flags.StringArrayVar(&change.Hosts, "host", nil, "let the unit reach `HOST[:PORT]`, or a group such as @npm")
	flags.StringArrayVar(&change.Mounts, "mount", nil, "show a host path, as `SRC[:DST][:rw]`")
	flags.StringArrayVar(&change.Unprotect, "unprotect", nil, "let the unit change the protected file or directory `PATH`")
	flags.StringArrayVar(&change.Ports, "publish", nil, publishUsage)
	flags.StringVar(&change.Remote, "remote", "", "let git `fetch|push` with the repository's remotes")
	flags.StringArrayVar(&change.Branches, "push-branch", nil, "let the unit push the branches that match `PATTERN`")
	flags.BoolVar(&change.Sign, "sign", false, "sign the unit's commits and tags with your key")
	flags.StringArrayVar(&change.Credentials, "credential", nil, "let the unit use the credential `NAME`: a ready-made one, or one of the workload file")
	flags.BoolVar(&change.Save, "save", false, "also write it to the workload file, for later runs; this works after the unit's end too")
	return cmd
}

func newRevokeCommand() *cobra.Command {
	change := &control.Update{Action: control.Revoke}
	cmd := newChangeCommand(change, "Take a host or a published port from a running unit, and cut its connections")
	cmd.Flags().StringArrayVar(&change.Hosts, "host", nil, "take `HOST[:PORT]` off the unit's allow list, and from its credentials")
	cmd.Flags().StringArrayVar(&change.Ports, "publish", nil, "free the host's port `HOST_PORT`")
	return cmd
}

func newRefuseCommand() *cobra.Command {
	change := &control.Update{Action: control.Refuse}
	cmd := newChangeCommand(change, "Say no to a unit's request, for the rest of its run")
	cmd.Flags().StringArrayVar(&change.Hosts, "host", nil, "refuse the request for `HOST[:PORT]`")
	cmd.Flags().StringArrayVar(&change.Mounts, "mount", nil, "refuse the request for `PATH[:rw]`")
	cmd.Flags().StringArrayVar(&change.Unprotect, "unprotect", nil, "refuse the request to change the protected `PATH`")
	cmd.Flags().StringVar(&change.Remote, "remote", "", "refuse the request to `fetch|push`")
	cmd.Flags().BoolVar(&change.Sign, "sign", false, "refuse the request for signing")
	cmd.Flags().StringArrayVar(&change.Credentials, "credential", nil, "refuse the request for the credential `NAME`")
	return cmd
}

func newChangeCommand(change *control.Update, short string) *cobra.Command {
	return &cobra.Command{
		Use:               string(change.Action) + " UNIT [flags]",
		Short:             short,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			if change.Empty() {
				return fmt.Errorf("say what to %s, as in: %s UNIT --host example.com", change.Action, cmd.CommandPath())
			}
			dir, err := state.Open()
			if err != nil {
				return err
			}
			unit, err := dir.Find(args[0])
			if err != nil {
				return err
			}
			if change.Dir, err = os.Getwd(); err != nil {
				return err
			}
			if len(change.Credentials) > 0 {
				change.Env = os.Environ()
			}
			notes, err := answer.Give(cmd.Context(), dir, unit, *change)
			printNotes(notes)
			return err
		},
	}
}
