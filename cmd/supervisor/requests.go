package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// requestListing is a line of "requests --json".
type requestListing struct {
	Unit string `json:"unit"`
	Name string `json:"name"`
	control.Request
}

func newRequestsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "requests [UNIT]",
		Short: "List the hosts and paths that running units are asking for",
		Long: `List the hosts and paths that running units are asking for.

Answer with "supervisor allow" or "supervisor refuse", or in "supervisor top".
A reason is the unit's own claim.`,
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
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "UNIT\tNAME\tWANTS\tASKED\tWAITS\tREASON")
			for _, l := range listings {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", l.Unit, text.Line(l.Name), l.Wants(), text.Count(l.Count, "time"), l.Waits(time.Now()), text.Line(l.Reason))
			}
			return errors.Join(err, table.Flush())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

// listRequests asks the named unit, or else all that can answer.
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
		inspection, failure := control.Inspect(ctx, unit)
		if len(named) > 0 || !errors.Is(failure, control.ErrNotRunning) {
			err = errors.Join(err, failure)
		}
		for _, request := range inspection.Requests {
			listings = append(listings, requestListing{unit.ID, unit.Name, request})
		}
	}
	return listings, err
}
