package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

var unprotectFlag = Origin{Source: "--unprotect"}

// addUnprotected checks paths by their names. What else they are, or lead to, is for package mounts to find.
func (a *Allowance) addUnprotected(names []string, c Caller) error {
	if len(names) == 0 {
		return nil
	}
	m, err := c.readManaged()
	if err != nil {
		return err
	}
	p := a.policy
	if a.Fixed, err = p.fixed(m, c); err != nil {
		return err
	}
	for _, name := range names {
		if name == "" || strings.Contains(name, "\x00") {
			return unprotectFlag.errorf("%q is not a path", name)
		}
		path := p.pathOf(name, c)
		for _, f := range a.Fixed {
			if p.covers(f.Rule, path) {
				return fmt.Errorf("cannot unprotect %s: it is %s", path, f.What)
			}
		}
		if err := m.Permits("unprotect", p.shorten(path), unprotectFlag); err != nil {
			return err
		}
		a.Unprotect = append(a.Unprotect, path)
		a.additions = append(a.additions, addition{keys: []string{"unprotect"}, entry: quoted(p.shorten(path))})
	}
	a.Unprotect = unique(a.Unprotect)
	return nil
}

// pathOf starts a relative path from the current directory if that leads to where
// the unit writes, and else from the workspace. It follows no link inside those places.
func (p *Policy) pathOf(name string, c Caller) string {
	b := builder{Policy: p}
	path := absolute(safefs.Trace(c.Dir).Path, name)
	if rel, inside := b.inWorkspace(path); inside {
		return filepath.Join(p.Workspace, rel)
	}
	if slices.ContainsFunc(p.Mounts, func(m Mount) bool { return m.Writable && safefs.Within(m.Source, path) }) {
		return path
	}
	return absolute(p.Workspace, name)
}

// shorten writes a path of the workspace from its root.
func (p *Policy) shorten(path string) string {
	if rel, err := filepath.Rel(p.Workspace, path); err == nil && filepath.IsLocal(rel) {
		return rel
	}
	return path
}

// covers says whether a rule names a host path, or a directory above it.
func (p *Policy) covers(rule Rule, path string) bool {
	whole := func(pattern string) string {
		if filepath.IsAbs(pattern) {
			return pattern
		}
		return filepath.Join(glob.Literal(p.Workspace), pattern)
	}
	if rule.Unless == "" {
		return glob.Covers(whole(rule.Pattern), path)
	}
	return glob.Covers(whole(rule.Pattern), path, whole(rule.Unless))
}

// checkSavedPaths refuses to save what would not mean the same in a workload as it is now.
func (a *Allowance) checkSavedPaths(file *File, workload string, c Caller) error {
	if len(a.Unprotect)+len(a.Mounts) == 0 {
		return nil
	}
	p, err := file.Check(Request{Workload: workload, Workspace: a.policy.Workspace}, c)
	if err != nil {
		return err
	}
	for _, m := range a.Mounts {
		if i := slices.IndexFunc(p.Protect, func(rule Rule) bool { return p.covers(rule, m.Source) }); i >= 0 && m.Writable {
			return fmt.Errorf("%s is protected by %q (%s), and a mount does not change that; --unprotect does", m.Source, p.Protect[i].Pattern, p.Protect[i].Origin)
		}
	}
	return p.checkLifts(a.Unprotect)
}

// checkLifts refuses a path for which "unprotect" in a workload file would mean more, or less.
func (p *Policy) checkLifts(paths []string) error {
	for _, path := range paths {
		name := p.shorten(path)
		refuse := func(format string, args ...any) error {
			return fmt.Errorf("--unprotect %s cannot be saved, since %s; leave out --save, or edit the workload file", name, fmt.Sprintf(format, args...))
		}
		covered := false
		for _, rule := range slices.Concat(p.Protect, p.Hide) {
			covers, isDefault := p.covers(rule, path), rule.Origin.Source == DefaultSource
			lifted := isDefault && liftsDefault(name, rule.Pattern) || rule.Origin.Agent != "" && lifts(name, rule.Pattern)
			switch {
			case covers && !isDefault && rule.Origin.Agent == "":
				return refuse("\"unprotect\" in a file does not lift %q (%s)", rule.Pattern, rule.Origin)
			case (covers || lifted) && (rule.Pattern != name || glob.Literal(name) != name):
				return refuse("\"unprotect\" in a file would lift all of %q", rule.Pattern)
			case covers && slices.Contains(p.Hide, rule):
				return refuse("it is hidden")
			}
			covered = covered || covers
		}
		if i := slices.IndexFunc(RuleFiles(), func(file string) bool { return safefs.Within(name, file) }); i >= 0 {
			return refuse("\"unprotect\" in a file would also give the unit %s", RuleFiles()[i])
		}
		if !covered {
			return refuse("no rule names it")
		}
	}
	return nil
}
