package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// deedPrinter prints activity, under a heading for each unit in turn.
type deedPrinter struct {
	out io.Writer
	// json has every line, and marks those that are plumbing.
	json, all bool
	// unit is the one that has the latest heading.
	unit string
}

// printActivity goes unit by unit. Activity that does not verify is shown, with a warning.
func (v auditView) printActivity(out io.Writer, s auditSelection, key audit.PublicKey) error {
	p := deedPrinter{out: out, json: v.json, all: v.all}
	for _, unit := range s.units {
		if !s.query.Covers(unit) {
			continue
		}
		all, err := unit.Activity()
		if err != nil {
			s.query.OnDamage(err)
		}
		if v := (audit.Verifier{Key: key, SkipOutput: true}).Verify(unit); !v.Sound() {
			s.query.OnDamage(fmt.Errorf("%s (%s): log %s: %s", unit.Name, unit.ID, v.Status, v.Detail))
		}
		omitted, err := p.print(unit, slices.DeleteFunc(all, func(a audit.Activity) bool { return a.Time.Before(s.query.Since) }))
		if err != nil {
			return err
		}
		p.ownUp(omitted)
	}
	return nil
}

func (v auditView) followActivity(ctx context.Context, out *bufio.Writer, s auditSelection) error {
	p := deedPrinter{out: out, json: v.json, all: v.all}
	total := 0
	err := s.query.FollowActivity(ctx, s.newcomers, s.units, func(unit audit.Unit, deeds []audit.Activity) error {
		omitted, err := p.print(unit, deeds)
		if err != nil {
			return err
		}
		// Following may have no end, at which to say it.
		if total == 0 && omitted > 0 {
			fmt.Fprintln(out, "  The agent's own plumbing is left out. Add --all to see it.")
		}
		total += omitted
		return out.Flush()
	})
	p.ownUp(total)
	return err
}

func (p *deedPrinter) print(unit audit.Unit, deeds []audit.Activity) (omitted int, err error) {
	for _, a := range deeds {
		if p.json {
			if err := printAuditJSON(p.out, a); err != nil {
				return 0, err
			}
			continue
		}
		if unit.ID != p.unit {
			p.printHeading(unit, a.Time)
		}
		if a.Plumbing && !p.all {
			omitted++
		} else {
			p.printDeed(a, unit.Workspace)
		}
	}
	return omitted, nil
}

func (p *deedPrinter) printHeading(unit audit.Unit, first time.Time) {
	if p.unit != "" {
		fmt.Fprintln(p.out)
	}
	p.unit = unit.ID
	fmt.Fprintln(p.out, text.Line(fmt.Sprintf("%s (%s), %s, in %s", unit.Name, unit.ID, first.Local().Format(time.DateOnly), unit.Workspace)))
}

func (p *deedPrinter) printDeed(a audit.Activity, workspace string) {
	a.Path, a.From = strings.TrimPrefix(a.Path, workspace+"/"), strings.TrimPrefix(a.From, workspace+"/")
	words := text.Cut(audittext.Activity(&a), audittext.ActivityWidth)
	fmt.Fprintf(p.out, "  %s  %s\n", a.Time.Local().Format(time.TimeOnly), text.Line(fmt.Sprintf("%-7s  %s%s", a.Kind, words, auditTimes(a.Count))))
}

func (p *deedPrinter) ownUp(omitted int) {
	if omitted > 0 {
		fmt.Fprintf(p.out, "  Left out: %s of the agent's own plumbing. Add --all to see everything.\n", text.Count(omitted, "line"))
	}
}
