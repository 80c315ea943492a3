package continuity

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/identity"
)

// statements shows the change by facet, file and statement, safe for a terminal.
func (j judgement) statements() string {
	type place struct{ facet, path string }
	edits := map[place][]receipt.Edit{}
	for _, e := range j.Edits {
		edits[place{e.Facet, e.Path}] = append(edits[place{e.Facet, e.Path}], e)
	}
	var b strings.Builder
	for _, f := range j.Files {
		fmt.Fprintf(&b, "%s: %s (%s)\n", f.Facet, text.Line(f.Path), f.Kind)
		own := edits[place{f.Facet, f.Path}]
		if f.Kind == receipt.Changed && len(own) == 0 {
			b.WriteString("    the same statements, but their order, nesting, markup or exact bytes differ\n")
		}
		writeEdits(&b, own)
	}
	if declared := edits[place{facet: receipt.Declaration}]; len(declared) > 0 {
		b.WriteString("declaration: the identity block, command and image\n")
		writeEdits(&b, declared)
	}
	return b.String()
}

func writeEdits(b *strings.Builder, edits []receipt.Edit) {
	for _, e := range edits {
		switch e.Kind {
		case receipt.Added:
			fmt.Fprintf(b, "  + %s\n", text.Line(e.After))
		case receipt.Removed:
			fmt.Fprintf(b, "  - %s\n", text.Line(e.Before))
		case receipt.Reordered:
			fmt.Fprintf(b, "  ^ %s (moved up)\n", text.Line(e.Before))
		default:
			fmt.Fprintf(b, "  ~ %s\n    now: %s\n", text.Line(e.Before), text.Line(e.After))
		}
	}
}

// grounds says in a few words what changed.
func (j judgement) grounds() string {
	const shown = 3
	var changes []string
	for _, f := range j.Files {
		if change := text.Line(f.Path) + " " + f.Kind; len(changes) <= shown && !slices.Contains(changes, change) {
			changes = append(changes, change)
		}
	}
	if len(changes) > shown {
		changes[shown] = fmt.Sprintf("and %d more", len(j.Files)-shown)
	}
	if !j.sameSettings() {
		changes = append(changes, "its declaration changed")
	}
	what := strings.Join(changes, ", ")
	if j.Replaces != "" && j.Directive == identity.Halt {
		return strings.TrimSuffix(j.Replaces+" ("+what+")", " ()")
	}
	return cmp.Or(what, "no facet changed")
}

// summary is one line on a change that has taken effect.
func (j judgement) summary(epoch int) string {
	agent := text.Line(j.now.Settings.Agent)
	var cause string
	if by := j.by.phrase(); by != "" {
		cause = " after a change" + by
	}
	switch {
	case j.Verdict == identity.NoticeRequired && len(j.inputs.Parties) > 0 && !j.forgotten():
		return fmt.Sprintf("%s began epoch %d%s, with notice to %s: %s", agent, epoch, cause, text.Line(strings.Join(j.inputs.Parties, ", ")), j.grounds())
	case j.Verdict == identity.NoticeRequired:
		return fmt.Sprintf("%s began epoch %d%s: %s", agent, epoch, cause, j.grounds())
	case j.Class == identity.Expanding:
		return agent + " gained a capability: " + j.grounds()
	case j.Class == identity.Altering:
		return agent + " changed as all its parties authorized: " + j.grounds()
	}
	return agent + " is the same: " + j.grounds()
}

func (a *Agent) haltMessage(j judgement) string {
	remedy := "revert the change"
	if unsigned := j.unsigned(); len(unsigned) > 0 {
		remedy += ", have " + strings.Join(unsigned, " and ") + " authorize it,"
	}
	return fmt.Sprintf("%q is no longer the agent on record: %s; %s shows it; %s or own it with %s",
		j.Change.Agent, j.grounds(), a.command("diff"), remedy, a.command("transition --reason TEXT"))
}
