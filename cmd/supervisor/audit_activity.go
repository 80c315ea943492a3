package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// deedWidth keeps a linker's arguments from filling the screen. JSON has them all.
const deedWidth = 200

// printActivity goes unit by unit. Activity that does not verify is shown, with a warning.
func printActivity(out io.Writer, s auditSelection, key audit.PublicKey, asJSON bool) error {
	var gap string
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
		all = slices.DeleteFunc(all, func(a audit.Activity) bool { return a.Time.Before(s.query.Since) })
		if len(all) > 0 && !asJSON {
			fmt.Fprintf(out, "%s%s\n", gap, text.Line(fmt.Sprintf("%s (%s), %s, in %s", unit.Name, unit.ID, all[0].Time.Local().Format(time.DateOnly), unit.Workspace)))
			gap = "\n"
		}
		for _, a := range all {
			if !asJSON {
				printDeed(out, a, unit.Workspace)
			} else if err := printAuditJSON(out, a); err != nil {
				return err
			}
		}
	}
	return nil
}

func printDeed(out io.Writer, a audit.Activity, workspace string) {
	a.Path, a.From = strings.TrimPrefix(a.Path, workspace+"/"), strings.TrimPrefix(a.From, workspace+"/")
	fmt.Fprintf(out, "  %s  %s\n", a.Time.Local().Format(time.TimeOnly), text.Line(fmt.Sprintf("%-7s  %s%s", a.Kind, text.Cut(audittext.Activity(&a), deedWidth), auditTimes(a.Count))))
}
