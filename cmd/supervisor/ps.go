package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/glance"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// unitListing is a line of "ps --json".
type unitListing struct {
	state.Unit
	glance.Glance
}

func newPsCommand() *cobra.Command {
	var all, asJSON bool
	var labels []string
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "List running units",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			wanted, err := cli.Labels(labels)
			if err != nil {
				return err
			}
			dir, err := state.Open()
			if err != nil {
				return err
			}
			units, err := dir.Units()
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			if !asJSON {
				fmt.Fprintln(table, "UNIT\tNAME\tSTARTED\tSTATE\tBRANCH\tACTIVE\tTOKENS\tREFUSED\tWORKSPACE")
			}
			for _, unit := range units {
				if !unit.Has(wanted) || !all && !unit.Running() {
					continue
				}
				g, damage := glance.Of(unit)
				err = errors.Join(err, damage)
				if asJSON {
					err = errors.Join(err, printAuditJSON(os.Stdout, unitListing{unit, g}))
				} else {
					printPsRow(table, unitListing{unit, g})
				}
			}
			return errors.Join(err, table.Flush())
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list ended units too")
	cmd.Flags().StringArrayVar(&labels, "label", nil, "list only units with this label, as `KEY=VALUE`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

// printPsRow leaves a dash where there is nothing to say, so that the columns stay in place.
func printPsRow(w io.Writer, l unitListing) {
	if l.Exit != nil {
		l.State = fmt.Sprintf("%s (%d)", text.Line(l.Reason), l.Status)
	}
	active := "-"
	if !l.LastActive.IsZero() {
		active = text.Age(time.Since(l.LastActive)) + " ago"
	}
	fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n", l.ID, text.Line(l.Name), l.Started.Local().Format(time.DateTime), l.State,
		text.Cut(text.Line(cmp.Or(l.Branch, "-")), 40), active, cmp.Or(audittext.Total(l.Usage), "-"), l.Refused, text.Line(l.Workspace))
	if !l.Running() {
		return
	}
	detail := func(what, state string) { fmt.Fprintf(w, "\t%s\t\t%s\t\t\t\t\t\n", what, state) }
	for _, s := range l.Services {
		detail("└ service "+text.Line(s.Name), cmp.Or(text.Line(s.Detail), s.State))
	}
	for _, port := range slices.Sorted(maps.Keys(l.Ports)) {
		detail(fmt.Sprintf("└ port %d:%d", port, l.Ports[port]), "published")
	}
}
