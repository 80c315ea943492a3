package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/pattern/glob"
)

// Fixed is a protection that cannot be lifted for a running unit.
type Fixed struct {
	Rule Rule
	// What says what it protects, as in "a declared identity facet".
	What string
}

// RuleFile is the What of the workload files, the Compose files and the agents' settings.
const RuleFile = "a file that rules come from"

// RuleFiles lists the patterns, from any directory, of the workload files and of the agents' settings.
func RuleFiles() []string {
	settings := slices.DeleteFunc(agents.SourceNames(), isContent)
	ignores := slices.DeleteFunc(agentFiles(), func(pattern string) bool { return !strings.HasSuffix(pattern, "ignore") })
	return slices.Concat(fileNames, settings, ignores)
}

// isContent tells instructions and scripts from settings. They set no rule, and only name more files to protect.
func isContent(file string) bool {
	return filepath.Ext(file) == ".md" || filepath.Base(file) == ".envrc"
}

// fixed lists the protections that cannot be lifted while the unit runs, apart from git's.
func (p *Policy) fixed(m *Managed, c Caller) ([]Fixed, error) {
	facets, err := p.facetRules(c)
	if err != nil {
		return nil, err
	}
	// The managed policy may have changed since the start.
	required := builder{Policy: &Policy{Workspace: p.Workspace, Mounts: p.Mounts}, caller: c, home: c.resolvedHome()}
	if err := required.joinRules(m); err != nil {
		return nil, err
	}
	var fixed []Fixed
	add := func(what string, rules ...Rule) {
		for _, rule := range rules {
			fixed = append(fixed, Fixed{rule, what})
		}
	}
	named := func(pattern string) Rule { return Rule{Pattern: pattern, Origin: Origin{Source: DefaultSource}} }
	for _, rule := range slices.Concat(required.Protect, p.Protect) {
		if rule.Origin.Managed() || slices.Contains(required.Protect, rule) {
			add(fmt.Sprintf("protected by the managed policy (%s)", rule.Origin), rule)
		}
	}
	add("a declared identity facet", facets...)
	for _, pattern := range RuleFiles() {
		add(RuleFile, named("**/"+pattern))
	}
	for _, rule := range slices.Concat(p.Protect, p.Hide) {
		if source := rule.Origin.Source; filepath.IsAbs(source) && !isContent(source) {
			add(RuleFile, named(glob.Literal(source)))
		}
	}
	for _, rule := range p.Protect {
		ofSettings := rule.Origin.Agent != "" && strings.HasPrefix(rule.Origin.Source, settingsOf)
		// The defaults that have no name in "unprotect" are those of the workload file and the Compose files.
		if ofSettings || rule.Origin.Source == DefaultSource && !Liftable(rule.Pattern) {
			add(RuleFile, rule)
		}
		if rule.Origin.Source == SettingsSource {
			add("part of your own settings, and so decides what runs on the host", rule)
		}
	}
	return unique(fixed), nil
}

// facetRules protect what this workload declares, and what the others in its files do.
func (p *Policy) facetRules(c Caller) (rules []Rule, err error) {
	id := p.Identity
	own := slices.Concat(id.Values, id.Goals, id.Commitments, id.Policies, id.Capabilities, id.Architecture)
	files := []string{p.File}
	for _, rule := range p.Protect {
		if id.Declared && slices.Contains(own, rule.Pattern) {
			rules = append(rules, rule)
		}
		if slices.Contains(fileNames, filepath.Base(rule.Origin.Source)) {
			files = append(files, rule.Origin.Source)
		}
	}
	b := builder{caller: c, Policy: &Policy{Workspace: p.Workspace}}
	for _, path := range unique(files) {
		// A pipe cannot be read again, and a file that has gone declares nothing.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		file, err := readFile(nil, path, true)
		if err != nil {
			return nil, err
		}
		for _, name := range file.Workloads() {
			s, _, err := file.flatten(name)
			if err != nil {
				return nil, err
			}
			if err := b.borrow(&rules, b.rootOf(file, s), slices.Concat(s.Identity.facets()...)); err != nil {
				return nil, err
			}
		}
	}
	return rules, nil
}
