package mounts

import (
	"path/filepath"
	"slices"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
)

// Sieve tells quickly, for the entries of one directory, those that no rule can hide.
type Sieve struct {
	index *index
	key   string
	form  spelling.Form
	// hidden says that a rule may hide the directory itself, and named that the plan names something below it.
	hidden, named bool
	cursors       []pattern.Cursor
}

// Sieve is that of the directory, even if it should be the top of a work tree.
func (at Place) Sieve() Sieve {
	s := Sieve{index: &at.plan.index, key: at.key, form: at.form(), named: at.node != nil && at.node.below}
	s.hidden = at.above != nil && at.above.Kind >= Hide || at.unwalked != nil && at.unwalked.Kind >= Hide
	if at.mayBeTop() {
		s.cursors = append(s.cursors, s.index.topHides().In(s.form))
	}
	for _, c := range at.cursors {
		s.cursors = append(s.cursors, c.Only(func(i int) bool { return c.reasons[i].Kind >= Hide }))
	}
	return s
}

// Passes says that the entry with this path is surely not hidden.
func (s Sieve) Passes(path string) bool {
	key, name := path, filepath.Base(path)
	if s.named && len(s.index.loose) > 0 {
		key = safefs.Join(s.key, s.form.Spell(name))
	}
	if s.hidden || s.named && s.index.nodes[key] != nil {
		return false
	}
	return !slices.ContainsFunc(s.cursors, func(c pattern.Cursor) bool { return c.Names(name) })
}
