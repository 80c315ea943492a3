package main

import (
	"bufio"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/state"
)

// auditView says what "audit" prints.
type auditView struct {
	json, events, findings, follow, all bool
}

func newAuditCommand() *cobra.Command {
	var filters auditFilters
	var view auditView
	cmd := &cobra.Command{
		Use:   "audit [UNIT]",
		Short: "Show what units tried, and what came of it",
		Long: `Show what units tried, and what came of it.

Events are folded into findings, the most serious first: breach (something got
through), bypass (an attempt to get round a refusal), alert, stumble.`,
		Example: `  supervisor audit --since 12h
  supervisor audit coder --events
  supervisor audit --json --kind write.blocked --follow`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if view.events && view.findings {
				return errors.New("--events and --findings exclude each other; give one")
			}
			s, err := filters.resolve(cmd, args)
			if err != nil {
				return err
			}
			view.all = view.all || len(args) > 0
			return printBuffered(cmd, func(out *bufio.Writer) error { return view.print(cmd.Context(), out, s) })
		},
	}
	filters.register(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&view.json, "json", false, "print one JSON object a line: the records as stored, or with --findings the findings")
	flags.BoolVar(&view.events, "events", false, "list the records in place of findings")
	flags.BoolVar(&view.findings, "findings", false, "print findings even with --json")
	flags.BoolVarP(&view.follow, "follow", "f", false, "keep printing as units run; with UNIT, until it ends")
	flags.BoolVarP(&view.all, "all", "a", false, "show every unit and finding, not just one screen of them")
	cmd.AddCommand(newAuditVerifyCommand(), newAuditKeyCommand(), newAuditScanCommand(), newAuditReportCommand(), newAuditExportCommand())
	return cmd
}

func (v auditView) print(ctx context.Context, out *bufio.Writer, s auditSelection) error {
	// Kinds such as net.allowed make no findings, so asking for them means the records.
	onlyRecords := len(s.query.Kinds) > 0 && !slices.ContainsFunc(s.query.Kinds, findings.MadeFrom)
	switch {
	case v.json && !v.findings:
		return s.read(ctx, v.follow, out.Flush, func(_ state.Unit, r *audit.Record) error { return printAuditLine(out, r.Raw) })
	case v.events || onlyRecords && !v.findings:
		return s.read(ctx, v.follow, out.Flush, func(unit state.Unit, r *audit.Record) error { return printAuditEvent(out, unit, &r.Event) })
	case v.follow:
		return v.followFindings(ctx, out, s)
	}
	key, err := audit.OwnKey(s.dir)
	if err != nil {
		return err
	}
	survey, err := findings.Examine(s.units, s.query, key, nil)
	if err != nil {
		return err
	}
	if v.json {
		return v.printFindings(out, survey.Findings())
	}
	return printSurvey(out, survey, v.all)
}

// followFindings prints each finding when it appears, and again when its level rises.
func (v auditView) followFindings(ctx context.Context, out *bufio.Writer, s auditSelection) error {
	query := s.query
	s.query = query.AllRecords()
	trackers, touched := map[string]*findings.Tracker{}, map[string]*findings.Tracker{}
	caughtUp := func() error {
		for _, id := range slices.Sorted(maps.Keys(touched)) {
			if err := v.printFindings(out, touched[id].Changed()); err != nil {
				return err
			}
		}
		clear(touched)
		return out.Flush()
	}
	return s.read(ctx, true, caughtUp, func(unit state.Unit, r *audit.Record) error {
		if trackers[unit.ID] == nil {
			trackers[unit.ID] = findings.NewTracker(unit, query)
		}
		touched[unit.ID] = trackers[unit.ID]
		if trackers[unit.ID].Add(&r.Event); r.Exit == nil {
			return nil
		}
		delete(trackers, unit.ID)
		return caughtUp()
	})
}

func (v auditView) printFindings(out *bufio.Writer, all []*findings.Finding) error {
	for _, f := range all {
		if !v.json {
			printFinding(out, f, v.all)
		} else if err := printAuditJSON(out, f); err != nil {
			return err
		}
	}
	return nil
}
