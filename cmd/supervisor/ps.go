package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// unitListing is a line of "ps --json".
type unitListing struct {
	state.Unit
	// State is running, exited, or crashed if its supervisor left no verdict.
	State string `json:"state"`
	*audit.Exit
}

func newPsCommand() *cobra.Command {
	var all, asJSON bool
	var labels []string
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "List running units",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			wanted, err := parseLabels(labels)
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
				fmt.Fprintln(table, "UNIT\tNAME\tSTARTED\tSTATE\tWORKSPACE")
			}
			for _, unit := range units {
				if !unit.Has(wanted) || !all && !unit.Running() {
					continue
				}
				l, damage := listUnit(unit)
				if err = errors.Join(err, damage); asJSON {
					err = errors.Join(err, printJSON(os.Stdout, l))
					continue
				}
				if l.Exit != nil {
					l.State = fmt.Sprintf("%s (%d)", text.Line(l.Reason), l.Status)
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", l.ID, text.Line(l.Name), l.Started.Local().Format(time.DateTime), l.State, text.Line(l.Workspace))
			}
			return errors.Join(err, table.Flush())
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list ended units too")
	cmd.Flags().StringArrayVar(&labels, "label", nil, "list only units with this label, as `KEY=VALUE`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

func listUnit(unit state.Unit) (unitListing, error) {
	if unit.Running() {
		return unitListing{Unit: unit, State: "running"}, nil
	}
	exit, err := audit.Unit{Dir: unit.Dir}.Exit()
	if exit == nil {
		return unitListing{Unit: unit, State: "crashed"}, err
	}
	return unitListing{Unit: unit, State: "exited", Exit: exit}, nil
}
