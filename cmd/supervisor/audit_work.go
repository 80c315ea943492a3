package main

import (
	"context"
	"fmt"
	"io"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor/internal/glance"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// auditedUnit is a line of "audit --units --json".
type auditedUnit struct {
	Unit      string         `json:"unit"`
	Name      string         `json:"name"`
	Level     findings.Level `json:"level"`
	Log       audit.Status   `json:"log"`
	Destroyed bool           `json:"destroyed,omitempty"`
	glance.Work
}

// workReader returns what a unit of the survey made.
type workReader func(*findings.Unit) glance.Work

func (s auditSelection) workReader(ctx context.Context) workReader {
	sources := s.byID()
	return func(u *findings.Unit) glance.Work {
		work, err := glance.WorkOf(sources[u.ID], u.Exit)
		if err != nil {
			s.query.OnDamage(err)
		}
		if u.Exit != nil {
			return work
		}
		unit, err := state.Dir(s.store).Find(u.ID)
		if err != nil {
			s.query.OnDamage(err)
			return work
		}
		var redacted bool
		work.Changes, redacted = glance.ChangesSoFar(ctx, unit)
		// What audit prints is often passed on to other logs.
		if !redacted {
			work.Changes.Files = nil
		}
		return work
	}
}

func printUnitsJSON(out io.Writer, survey findings.Survey, workOf workReader) error {
	for _, u := range survey {
		if err := printAuditJSON(out, auditedUnit{u.ID, u.Name, u.Level, u.Log.Status, u.Destroyed, workOf(u)}); err != nil {
			return err
		}
	}
	return nil
}

func printWork(out io.Writer, u *findings.Unit, work glance.Work, all bool) {
	for _, failure := range u.ServiceFailures {
		fmt.Fprintf(out, "\n%s (%s): the service %s\n", text.Line(u.Name), u.ID, text.Line(failure))
	}
	heading := work.Heading()
	if heading == "" {
		return
	}
	fmt.Fprintf(out, "\n%s\n", text.Line(fmt.Sprintf("%s (%s): %s", u.Name, u.ID, heading)))
	lines := work.Brief(auditScreenWidth)
	if all {
		lines = work.Lines()
	}
	for _, l := range lines {
		if l.Runs != "" {
			l.Words += fmt.Sprintf("  [%s: %s]", glance.MayRun, l.Runs)
		}
		fmt.Fprintln(out, text.Line(fmt.Sprintf("  %-8s  %s", l.Label, l.Words)))
	}
}
