package receipt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/identity/statement"
)

// reading parses each file of two states once.
type reading struct {
	before, after Snapshot
	documents     map[Entry]statement.Document
}

func (r reading) document(s Snapshot, e Entry) statement.Document {
	d, ok := r.documents[e]
	if ok {
		return d
	}
	if text, ok := s.text(e); ok {
		d = statement.Parse(e.Path, text)
	} else if e.Mode == Link {
		d.Statements = []statement.Statement{{Text: "(a link to " + e.Target + ")"}}
	} else {
		d.Statements = []statement.Statement{{Text: "(not text: " + cmp.Or(e.SHA256, e.Mode) + ")"}}
	}
	r.documents[e] = d
	return d
}

// statements lists what these files say, and for each statement its file.
func (r reading) statements(s Snapshot, entries []Entry) (all []statement.Statement, paths []string) {
	for _, e := range entries {
		for _, one := range r.document(s, e).Statements {
			all, paths = append(all, one), append(paths, e.Path)
		}
	}
	return all, paths
}

// tally counts a facet's statements.
type tally struct{ prior, surviving, now int }

func (c *Comparison) compareFacet(r reading, facet string) tally {
	var t tally
	var old, now []Entry
	for _, e := range r.before.Facets[facet] {
		if i, ok := search(r.after.Facets[facet], e.Path); !ok || r.after.Facets[facet][i] != e {
			old = append(old, e)
			continue
		}
		for _, s := range r.document(r.before, e).Statements {
			c.count(&t, facet, e.Path, s, &s)
		}
	}
	t.now = t.prior
	for _, f := range c.Files {
		if f.Facet != facet || f.Kind == Removed {
			continue
		}
		now = append(now, f.after)
		if f.Kind == Changed && f.before.Mode != f.after.Mode {
			c.Edits = append(c.Edits, Edit{facet, f.Path, Changed, "(mode " + f.before.Mode + ")", "(mode " + f.after.Mode + ")"})
		}
	}
	// Files are aligned together, so that a statement survives a move between them.
	before, beforePaths := r.statements(r.before, old)
	after, afterPaths := r.statements(r.after, now)
	isOld, last := make([]bool, len(after)), map[string]int{}
	for i, j := range statement.Align(before, after) {
		if j < 0 {
			c.count(&t, facet, beforePaths[i], before[i], nil)
			continue
		}
		isOld[j] = true
		c.count(&t, facet, afterPaths[j], before[i], &after[j])
		if path := beforePaths[i]; before[i] == after[j] && path == afterPaths[j] && before[i].Key == "" && !before[i].Label {
			if j < last[path] {
				c.Edits = append(c.Edits, Edit{facet, path, Reordered, before[i].Text, after[j].Text})
			}
			last[path] = j
		}
	}
	for j, s := range after {
		if !s.Label {
			t.now++
		}
		if !isOld[j] {
			c.Edits = append(c.Edits, Edit{Facet: facet, Path: afterPaths[j], Kind: Added, After: s.Text})
		}
	}
	return t
}

// count takes down what became of a prior statement; now is nil if it is gone.
func (c *Comparison) count(t *tally, facet, path string, old statement.Statement, now *statement.Statement) {
	edit := Edit{Facet: facet, Path: path, Kind: Changed, Before: old.Text}
	switch {
	case now == nil:
		edit.Kind = Removed
	case old == *now:
		edit.Kind = Kept
	case old.Text == now.Text:
		edit.Before, edit.After = placed(old), placed(*now)
	default:
		edit.After = now.Text
	}
	if edit.Kind != Kept {
		c.Edits = append(c.Edits, edit)
	}
	if old.Label {
		return
	}
	t.prior++
	if now != nil && old.Text == now.Text {
		t.surviving++
	}
	if facet == Commitments {
		if edit.Kind == Removed {
			edit.Kind = Dropped
		}
		c.Commitments = append(c.Commitments, edit)
	}
}

func placed(s statement.Statement) string {
	return s.Text + " (under: " + cmp.Or(s.Under, "nothing") + ")"
}

func compareSettings(before, after Settings) []Edit {
	var edits []Edit
	old, now := before.lines(), after.lines()
	isOld := make([]bool, len(now))
	for i, j := range statement.Align(old, now) {
		if j < 0 {
			edits = append(edits, Edit{Facet: Declaration, Kind: Removed, Before: old[i].Text})
			continue
		}
		isOld[j] = true
		if old[i] != now[j] {
			edits = append(edits, Edit{Declaration, "", Changed, old[i].Text, now[j].Text})
		}
	}
	for j, s := range now {
		if !isOld[j] {
			edits = append(edits, Edit{Facet: Declaration, Kind: Added, After: s.Text})
		}
	}
	return edits
}

func (s Settings) lines() []statement.Statement {
	var lines []statement.Statement
	add := func(key, value string) {
		if !slices.Contains([]string{"", "[]", "false"}, value) {
			lines = append(lines, statement.Statement{Key: key, Text: key + ": " + value})
		}
	}
	add("agent", s.Agent)
	for _, facet := range Facets {
		add(facet, strings.Join(s.Patterns[facet], ", "))
	}
	add("memory", strings.Join(s.Memory, ", "))
	add("command", fmt.Sprintf("%q", s.Command))
	add("image", s.Image)
	add("on_altering", map[bool]string{false: "notice", true: "halt"}[s.Halt])
	add("ephemeral", fmt.Sprint(s.Ephemeral))
	for _, party := range s.Parties {
		add("party "+party.Name, cmp.Or(party.Key, "(no key)"))
		add("party "+party.Name+" notified at", fmt.Sprintf("%.12s", party.Notify))
	}
	return lines
}
