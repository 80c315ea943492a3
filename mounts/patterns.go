package mounts

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/policy"
)

// patterns are rules, compiled to match paths of the host.
type patterns struct {
	workspace string
	rules     []policy.Rule
	protect   int
	root      pattern.Cursor
	// formAt says how names are compared at a host path.
	formAt func(path string) spelling.Form
}

// compile takes rules of which the first so many protect, and the others hide.
func compile(workspace string, rules []policy.Rule, protect int) (patterns, error) {
	whole := func(spelled string) string {
		if spelled != "" && !filepath.IsAbs(spelled) {
			spelled = glob.Literal(workspace) + "/" + spelled
		}
		return spelled
	}
	spelt := slices.Clone(rules)
	for i, rule := range rules {
		spelt[i].Pattern, spelt[i].Unless = whole(rule.Pattern), whole(rule.Unless)
	}
	root, err := compileRules(spelt, func(i int) bool { return i >= protect })
	return patterns{workspace, rules, protect, root, func(string) spelling.Form { return spelling.Exact }}, err
}

func compileRules(rules []policy.Rule, hides func(i int) bool) (pattern.Cursor, error) {
	globs := make([]string, len(rules))
	for i, rule := range rules {
		globs[i] = rule.Pattern
	}
	root, err := pattern.Compile(globs)
	for i, rule := range rules {
		if err == nil && rule.Unless != "" {
			err = root.Unless(i, rule.Unless)
		}
		if rule.AnyCase {
			root.IgnoreCase(i)
		}
		if err == nil && hides(i) {
			root.AddCopies(i)
		}
	}
	return root, err
}

func (p patterns) reason(i int) reason {
	if i < p.protect {
		return reason{Kind: Protect, Rule: p.rules[i]}
	}
	return reason{Kind: Hide, Rule: p.rules[i]}
}

// at returns the cursor at a host path. Outside the workspace only patterns
// that are absolute count, so that no directory is walked twice.
func (p patterns) at(path string) pattern.Cursor {
	cursor, top, rel := p.root.In(p.formAt(path)), p.workspace, ""
	var inside bool
	if rel, inside = safefs.Rel(p.workspace, path); !inside {
		top, rel, cursor = path, "", cursor.Only(func(i int) bool { return filepath.IsAbs(p.rules[i].Pattern) })
	}
	for name := range strings.FieldsFuncSeq(top, isSlash) {
		cursor = cursor.Enter(name, true)
	}
	for name := range strings.FieldsFuncSeq(rel, isSlash) {
		cursor = cursor.Enter(name, false)
	}
	return cursor
}

// anywhere is the cursor of the patterns that match at any depth of the workspace.
func (p patterns) anywhere() pattern.Cursor {
	return p.at(p.workspace).Only(func(i int) bool { return anyDepth(p.rules[i]) })
}

func isSlash(r rune) bool { return r == '/' }
