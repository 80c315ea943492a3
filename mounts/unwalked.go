package mounts

import (
	"path/filepath"
	"slices"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// No walk goes among packages, or far down a mount. A broker judges by name what the rules match there.

// Unwalked returns a rule that matches the path where no walk goes. Such a place may hold the user's
// files or a package's, so the rule holds only in part. Packages says that it lies in vendor or the like.
func (at Place) Unwalked() (r Refusal, packages, ok bool) {
	if at.unwalked == nil {
		return r, false, false
	}
	r = at.unwalked.Refusal
	r.Expected = at.plan.Expects(at.path)
	return r, at.unwalked.hold == inPackages, true
}

// Hidden returns the rule that hides the file at the path, wherever that lies. Host is the file's path on the host.
func (at Place) Hidden(host string) (Refusal, bool) {
	if r, guarded := at.Refusal(); guarded && r.Kind >= Hide {
		return r, true
	}
	r, _, matches := at.Unwalked()
	return r, matches && r.Kind == Hide && !published(host, r.Rule)
}

func published(host string, rule policy.Rule) bool {
	return pattern.Published(rule.Pattern, filepath.Base(host), func() []byte {
		text, _ := safefs.ReadFile(host, pattern.MaxCertificates) // What cannot be read is hidden.
		return text
	})
}

// MayHide says whether Unwalked can find anything hidden at or below the path.
func (at Place) MayHide() bool {
	return at.unwalked != nil && at.unwalked.Kind == Hide || slices.ContainsFunc(at.cursors, func(c cursor) bool {
		return c.hold != firm && c.Only(func(i int) bool { return c.reasons[i].Kind == Hide }).Live()
	})
}

// hideUnwalked walks those places after all where no broker judges the reads, so that only a mount can hide a file.
// With one it only lists what is hidden under vendor. That is part of a repository, and git must be told.
func (p *planner) hideUnwalked(s *scan) error {
	if !p.Hides() {
		return nil
	}
	search := func(dir string, cursor pattern.Cursor, why func(rule int) reason) error {
		here := &scan{ctx: s.ctx, workspace: p.policy.Workspace}
		here.run(directory{path: dir, cursor: cursor})
		for _, m := range here.matches {
			if err := p.hideUnpublished(m.path, why(m.rule)); err != nil {
				return err
			}
		}
		return here.err
	}
	for _, dir := range s.skipped {
		if p.hidesByName() && p.brokered(dir) && filepath.Base(dir) != "vendor" {
			continue
		}
		cursor := p.patterns.at(filepath.Dir(dir)).Only(func(i int) bool { return i >= p.patterns.protect })
		if err := search(dir, cursor.Deep().Step(filepath.Base(dir)), p.patterns.reason); err != nil {
			return err
		}
	}
	if p.hidesByName() {
		return nil
	}
	rules := compileTrees(p.patternRules())
	for dir := range p.knownTops {
		walked := safefs.Within(p.policy.Workspace, dir) // for the patterns that begin with "**"
		cursor := rules.only(func(r treeRule) bool {
			return r.From == UsersTree && r.Why.Kind == Hide && (!walked || !anyDepth(r.Why.Rule))
		}).Deep().In(p.view.formAt(dir))
		if err := search(dir, cursor, func(i int) reason { return rules.reasons[i] }); err != nil {
			return err
		}
	}
	return nil
}

// hideUnpublished hides the files at or below a path, but for those that are plainly a package's.
func (p *planner) hideUnpublished(path string, why reason) error {
	if p.targets[path].Why.Kind >= Hide || p.shown(path) {
		return nil
	}
	entries, err := safefs.List(path)
	for _, entry := range entries {
		if err := p.hideUnpublished(safefs.Join(path, entry.Name), why); err != nil {
			return err
		}
	}
	if err == nil || published(path, why.Rule) {
		return nil
	}
	if p.hidesByName() && p.brokered(path) {
		p.unmounted = append(p.unmounted, path)
		return nil
	}
	return p.guard(path, why)
}
