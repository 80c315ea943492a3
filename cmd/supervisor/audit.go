package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
)

// auditView says what "audit" prints.
type auditView struct {
	json, events, findings, follow, all, activity, units bool
	// commit is a revision, if one is asked about.
	commit string
	failOn string
}

func newAuditCommand() *cobra.Command {
	var filters auditFilters
	var view auditView
	cmd := &cobra.Command{
		Use:   "audit [UNIT]",
		Short: "Show what units tried, and what came of it",
		Long: `Show what units tried, and what came of it.

Events are folded into findings, the most serious first: breach (the unit got a
change through), bypass (an attempt to get round a refusal), alert, stumble.
Each unit's branch, commits and changed files follow.`,
		Example: `  supervisor audit --since 12h
  supervisor audit coder --events
  supervisor audit coder --activity
  supervisor audit --commit HEAD
  supervisor audit --label job=nightly --fail-on alert
  supervisor audit --json --kind write.blocked --follow`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			if view.commit != "" && (len(args) > 0 || hasOtherFlags(cmd, "commit", "json")) {
				return errors.New("--commit goes only with --json")
			}
			if view.events && view.findings {
				return errors.New("--events and --findings exclude each other; give one")
			}
			if view.activity && (view.events || view.findings || filters.choosesRecords()) {
				return errors.New("--activity goes only with --all, --follow, --json, --label and --since")
			}
			level := findings.Level(view.failOn)
			if level != "" && !level.OfFinding() {
				return fmt.Errorf("--fail-on %q: use stumble, alert, bypass or breach", level)
			}
			if level != "" && view.follow {
				return errors.New("--fail-on judges units that have ended, and does not go with --follow")
			}
			if view.units && (!view.json || view.events || view.findings || view.follow || view.activity) {
				return errors.New("--units goes only with --json and the filters; plain \"supervisor audit\" shows the same as text")
			}
			s, err := filters.resolve(cmd, args)
			if err != nil {
				return err
			}
			// A unit's name asks for all its findings, but not for its plumbing.
			view.all = view.all || len(args) > 0 && !view.activity
			err = printBuffered(cmd, func(out *bufio.Writer) error { return view.print(cmd.Context(), out, s) })
			if err != nil || level == "" {
				return err
			}
			return s.judge(level)
		},
	}
	filters.register(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&view.json, "json", false, "print one JSON object a line: the records as stored, or with --findings the findings")
	flags.BoolVar(&view.events, "events", false, "list the records in place of findings")
	flags.BoolVar(&view.findings, "findings", false, "print findings even with --json")
	flags.BoolVar(&view.activity, "activity", false, "list the commands run, files changed, hosts reached and commits made")
	flags.BoolVar(&view.units, "units", false, "with --json, print each unit's level, branch, commits and changed files")
	flags.StringVar(&view.commit, "commit", "", "name the unit, agent, policy and verdict behind the commit `REV`; exits 1 if no unit is known to have made it")
	flags.BoolVarP(&view.follow, "follow", "f", false, "keep printing as units run; with UNIT, until it ends")
	flags.BoolVarP(&view.all, "all", "a", false, "show every unit and finding, reviewed ones too, and not just one screen; with --activity, the agent's own plumbing too")
	flags.StringVar(&view.failOn, "fail-on", "", "exit with 123 if a finding is at least of this `LEVEL` (stumble, alert, bypass or breach), or a log proves nothing")
	cmd.AddCommand(newAuditAckCommand(), newAuditVerifyCommand(), newAuditAttestCommand(), newAuditKeyCommand(), newAuditScanCommand(), newAuditReportCommand(), newAuditExportCommand())
	return cmd
}

func hasOtherFlags(cmd *cobra.Command, allowed ...string) (has bool) {
	cmd.Flags().Visit(func(flag *pflag.Flag) { has = has || !slices.Contains(allowed, flag.Name) })
	return has
}

func (v auditView) print(ctx context.Context, out *bufio.Writer, s auditSelection) error {
	// Kinds such as net.allowed make no findings, nor do most actors, so asking for them means the records.
	onlyRecords := len(s.query.Kinds) > 0 && !slices.ContainsFunc(s.query.Kinds, makesFindings) || len(s.query.Actors) > 0
	switch {
	case v.commit != "":
		return printCommit(ctx, out, s, v.commit, v.json)
	case v.activity && v.follow:
		return v.followActivity(ctx, out, s)
	case v.activity || v.units:
	case v.json && !v.findings:
		return s.read(ctx, v.follow, out.Flush, func(_ audit.Unit, r *audit.Record) error { return printAuditLine(out, r.Raw) })
	case v.events || onlyRecords && !v.findings:
		return s.read(ctx, v.follow, out.Flush, func(unit audit.Unit, r *audit.Record) error { return printAuditEvent(out, unit, &r.Event) })
	case v.follow:
		return findings.Follow(ctx, s.newcomers, s.units, s.query, func(found []*findings.Finding) error {
			if err := v.printFindings(out, found); err != nil {
				return err
			}
			return out.Flush()
		})
	}
	key, err := s.store.Key()
	if err != nil {
		return err
	}
	if v.activity {
		return v.printActivity(out, s, key)
	}
	survey, err := findings.Examine(s.units, s.query, key, nil)
	if err != nil {
		return err
	}
	if v.units {
		return printUnitsJSON(out, survey, s.workReader(ctx))
	}
	if v.json {
		return v.printFindings(out, survey.Findings())
	}
	if err := printSurvey(out, survey, s.workReader(ctx), v.all); err != nil {
		return err
	}
	s.printAllowed(out, survey, v.all)
	return nil
}

// makesFindings says whether events of this kind make findings by themselves.
func makesFindings(kind audit.Kind) bool {
	return kind.Blocked() || slices.Contains([]audit.Kind{audit.CanaryLeak, audit.PathQuarantined, audit.PathCommitted,
		audit.PathLeft, audit.RefRewritten, audit.WorkDestroyed}, kind)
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
