package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor/internal/report"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// What fits one screen.
const (
	auditScreenUnits    = 8
	auditScreenFindings = 3
	auditScreenAttempts = 4
	auditScreenWidth    = 110
)

func printSurvey(out io.Writer, survey findings.Survey, workOf workReader, all bool) error {
	var reviewed int
	if !all {
		fresh := slices.DeleteFunc(slices.Clone(survey), func(u *findings.Unit) bool { return u.Reviewed })
		survey, reviewed = fresh, len(survey)-len(fresh)
	}
	if len(survey) > 0 || reviewed == 0 {
		fmt.Fprintln(out, survey.Verdict())
	} else {
		fmt.Fprintln(out, "Nothing new.")
	}
	if reviewed > 0 {
		fmt.Fprintf(out, "Left out: %s. Add --all to see everything.\n", text.Count(reviewed, "reviewed unit"))
	}
	if len(survey) == 0 {
		return nil
	}
	found := survey.Findings()
	units, shown := survey, found
	if !all {
		shown = slices.DeleteFunc(slices.Clone(found), func(f *findings.Finding) bool { return f.Reviewed })
		units, shown = units[:min(len(units), auditScreenUnits)], shown[:min(len(shown), auditScreenFindings)]
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nLEVEL\tNAME\tUNIT\tFINDINGS\tREFUSED\tENDED\tLOG")
	for _, u := range units {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\t%s\n", u.Level, text.Line(u.Name), u.ID, len(u.Findings), u.Refused, text.Line(report.Ending(u)), u.Log.Status)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	printDoubts(out, survey, all)
	printNotifyFailure(out, survey)
	for _, u := range units {
		// With all, every change of the policy is listed.
		if len(u.Unprotected) > 0 && !all {
			fmt.Fprintf(out, "\n%s\n", text.Line(fmt.Sprintf("%s (%s) was allowed to change: %s (--unprotect)", u.Name, u.ID, strings.Join(u.Unprotected, ", "))))
		}
		if u.Review != nil {
			fmt.Fprintf(out, "\n%s\n", text.Line(fmt.Sprintf("%s (%s) was reviewed on %s: %s", u.Name, u.ID, u.Review.Time.Local().Format(time.DateTime), u.Review.Reason)))
		}
	}
	for _, f := range shown {
		printFinding(out, f, all)
	}
	printRequests(out, survey, all)
	for _, u := range units {
		printWork(out, u, workOf(u), all)
	}
	if len(units) < len(survey) || len(shown) < len(found) {
		fmt.Fprintf(out, "\nShown: %d of %s and %d of %s. Add --all, or name a unit.\n",
			len(units), text.Count(len(survey), "unit"), len(shown), text.Count(len(found), "finding"))
	}
	return nil
}

// printDoubts goes through all units, as one with a changed log may look clean.
func printDoubts(out io.Writer, survey findings.Survey, all bool) {
	var changed, others []string
	for _, u := range survey {
		for _, doubt := range u.Doubts() {
			line := text.Line(fmt.Sprintf("! %s (%s): %s", u.Name, u.ID, doubt))
			if u.Log.Status == audit.Tampered {
				changed = append(changed, line)
			} else {
				others = append(others, line)
			}
		}
	}
	lines := slices.Concat(changed, others)
	if !all {
		lines = lines[:min(len(lines), auditScreenUnits)]
	}
	if len(lines) > 0 {
		fmt.Fprintf(out, "\n%s\n", strings.Join(lines, "\n"))
	}
}

func printFinding(out io.Writer, f *findings.Finding, all bool) {
	field := func(name, value string) {
		value = text.Line(value)
		if !all && name != "allow" && name != "detail" {
			value = text.Cut(value, auditScreenWidth)
		}
		fmt.Fprintf(out, "  %-8s  %s\n", name, value)
	}
	if !all {
		f = f.Sample(auditScreenAttempts)
	}
	level := strings.ToUpper(string(f.Level))
	if f.Reviewed {
		level += " (reviewed)"
	}
	fmt.Fprintf(out, "\n%s  %s\n", level, text.Line(fmt.Sprintf("%s: %s: %s", f.Name, f.Target, f.Why)))
	if f.Origin != "" {
		field("rule", f.Rule+" ("+f.Origin+")")
	} else if f.Rule != "" {
		field("rule", f.Rule)
	}
	for _, a := range f.Attempts {
		field(a.Time.Local().Format(time.TimeOnly), string(a.Kind)+auditTimes(a.Count)+" "+a.Summary)
		if a.Process != nil {
			field("", audittext.Process(a.Process))
		}
	}
	if omitted := f.Omitted(); omitted > 0 {
		field("", fmt.Sprintf("and %d more", omitted))
	}
	// The attempts say what was destroyed.
	if f.Detail != "" && f.Kind != audit.WorkDestroyed {
		field("detail", f.Detail)
	}
	name := "output"
	for _, line := range f.Output {
		field(name, "| "+line)
		name = ""
	}
	if f.Allow != "" {
		field("allow", f.Allow)
	}
	if f.Remedy != "" {
		field("remedy", f.Remedy)
	}
}

func printAuditEvent(out io.Writer, unit audit.Unit, e *audit.Event) error {
	line := fmt.Sprintf("%s  %s  %-8s  %-16s  %s%s", e.Time.Local().Format(time.DateTime), unit.Name, e.Severity, e.Kind, audittext.Event(e), auditTimes(e.Count))
	if e.RepeatOf != 0 {
		line += " (again)"
	}
	if e.Rule != "" {
		line += "  [" + e.Rule + "]"
	}
	if e.Process != nil {
		line += "  by " + audittext.CommandLine(e.Process)
	}
	_, err := fmt.Fprintln(out, text.Line(line))
	return err
}

func auditTimes(count uint64) string {
	if count < 2 {
		return ""
	}
	return fmt.Sprintf(" ×%d", count)
}
