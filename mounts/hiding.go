package mounts

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/policy"
)

// Hides says whether a rule can hide anything that the unit is shown, now or once the host has made it.
func (l *Layout) Hides() bool { return l.hiding != nil }

// BrokersReads says whether a broker must judge what the unit opens for reading.
func (l *Layout) BrokersReads() bool {
	// Only a mount keeps the credentials in git's settings from the unit.
	conceals := l.policy.Git && l.view.formAt(l.policy.Workspace).Has(spelling.Aliased)
	return (l.Hides() || conceals) && l.hidesByName()
}

// hidesByName says whether a file can be hidden without a mount. It must be where another name leads past one.
func (l *Layout) hidesByName() bool {
	return l.options.Broker && (l.policy.Guard != policy.WritesGuard || l.Aliased())
}

// BrokersLists says whether a broker must judge the opening of directories too, since a rule may be meant for one.
func (l *Layout) BrokersLists() bool {
	return l.BrokersReads() && slices.ContainsFunc(l.inSight, l.mayMeanDirectory)
}

// mayMeanDirectory goes by what is at the rule's path, and else by its last name.
func (l *Layout) mayMeanDirectory(rule policy.Rule) bool {
	path := rule.Pattern
	if !filepath.IsAbs(path) {
		path = filepath.Join(l.policy.Workspace, path)
	}
	if info, err := os.Stat(path); err == nil {
		return info.IsDir()
	}
	name := filepath.Base(path)
	return !strings.HasPrefix(name, ".env") && strings.LastIndexByte(name, '.') <= 0
}

func (l *Layout) firstHiding() *policy.Rule {
	for _, canary := range l.policy.Canaries {
		if w, _ := l.view.at(canary.File); w != nil {
			return &canaryFile
		}
	}
	if len(l.inSight) > 0 {
		return &l.inSight[0]
	}
	return nil
}

// rulesInSight lists the rules that can hide something which the unit is shown.
func (l *Layout) rulesInSight() (rules []policy.Rule) {
	if len(l.policy.Hide) == 0 {
		return nil
	}
	reached := map[int]bool{}
	for _, w := range l.view.mounts {
		if w.blind || l.private(w.bind) {
			continue
		}
		cursor := l.hidingAt(w)
		for i := range l.policy.Hide {
			one := cursor.Only(func(rule int) bool { return rule == l.patterns.protect+i })
			reached[i] = reached[i] || len(one.Matched()) > 0 || one.Live() && w.bind.info.Type != fileType
		}
	}
	for i, rule := range l.policy.Hide {
		// One that is not absolute holds from the top of the workspace.
		if reached[i] || !filepath.IsAbs(rule.Pattern) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// hidingAt is how far the rules that hide have come at the top of a mount.
func (l *Layout) hidingAt(w *mount) pattern.Cursor {
	cursor := l.patterns.at(w.source)
	if w.bind.Role == ownBind || w.bind.Role == gitBind {
		return l.patterns.supplied(cursor)
	}
	return cursor
}

// Exposed walks the layout again, and lists the guards that hidden files need by now and that a plan lacks.
// Where no broker judges reads, nothing has kept the unit from those files. UnitMade is as in News.
func (l *Layout) Exposed(ctx context.Context, last *Plan, unitMade func(path string) bool) ([]Guard, error) {
	if err := l.unmoved(); err != nil {
		return nil, err
	}
	p, s := l.newPlanner(), l.walk(ctx)
	if s.err != nil {
		return nil, s.err
	}
	hide := func(path string, why reason) error {
		if why.Kind < Hide || why.Sealed || unitMade(path) {
			return nil
		}
		return p.guard(path, why)
	}
	for _, m := range s.matches {
		if err := hide(m.path, l.patterns.reason(m.rule)); err != nil {
			return nil, err
		}
	}
	// The host may have given these a second name.
	for _, path := range slices.Sorted(maps.Keys(last.facts.Targets)) {
		if err := hide(path, last.facts.Targets[path].Why); err != nil {
			return nil, err
		}
	}
	p.knownTops = l.tops(slices.DeleteFunc(s.workTrees, unitMade), func(dir string) bool { return last.facts.HostTops[dir].Tree == Checkout })
	if err := l.searchTops(s, p.knownTops, func(top) bool { return true }, hide); err != nil {
		return nil, err
	}
	if err := p.hideUnwalked(s); err != nil {
		return nil, err
	}
	_, guards, err := p.settle()
	had := map[string]Guard{}
	for _, g := range last.facts.Guards {
		had[g.Path] = g
	}
	return slices.DeleteFunc(guards, func(g Guard) bool {
		old := had[g.Path]
		// A mount on an overlay outlasts the file below.
		holds := old.Kind >= Hide && (old.File == g.File || g.Staged)
		return g.Kind < Hide || holds || covered(had, g) || unitMade(g.Host)
	}), err
}
