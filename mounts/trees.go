package mounts

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// Tree is a kind of work tree. It says which rules hold from its top: those of its own line, and all before.
type Tree uint8

// The kinds of work tree.
const (
	OwnRepo   Tree = iota // the unit's clone: the relative paths in the user's git settings
	Linked                // its .git is a file, which can lead to any repository: those in any repository's
	OwnLinked             // one such that the unit made for a repository of its own: the default patterns for a top
	UsersTree             // another project of the user's: the other default patterns, and those that hide
	Checkout              // the workspace's project again: every rule of the workspace
	// rest is the repository that the workspace is a part of. Rules that hide also hold in the workspace's siblings.
	rest
)

// treeRule is a rule as it holds from the top of a work tree.
type treeRule struct {
	Glob, Unless string
	Why          reason
	// From is the first kind of tree in which it holds.
	From Tree
}

// treeRules are compiled to match from any top.
type treeRules struct {
	rules   []treeRule
	reasons []reason
	root    pattern.Cursor
}

func compileTrees(rules []treeRule) treeRules {
	t := treeRules{rules: rules}
	spelt := make([]policy.Rule, len(rules))
	for i, r := range rules {
		spelt[i] = policy.Rule{Pattern: r.Glob, Unless: r.Unless, AnyCase: r.Why.Rule.AnyCase}
		t.reasons = append(t.reasons, r.Why)
	}
	// Each is a literal, or was compiled when the layout was made.
	t.root, _ = compileRules(spelt, func(i int) bool { return rules[i].Why.Kind == Hide })
	return t
}

func (t treeRules) only(keep func(treeRule) bool) pattern.Cursor {
	return t.root.Only(func(i int) bool { return keep(t.rules[i]) })
}

// top is a directory that was known at the start, and from which rules hold as they do from the workspace.
type top struct {
	Tree Tree
	// Mount says that it is only a mount of the user's, which may be a cache.
	Mount    bool
	Writable bool
}

// holds leaves out what git's settings name, since those of a known repository are targets.
func (t top) holds(r treeRule) bool {
	switch {
	case r.From <= Linked || !t.Writable && r.Why.Kind != Hide:
		return false
	case t.Tree == rest:
		return r.From != Checkout
	}
	return r.From <= t.Tree
}

// patternRules are the policy's, for other tops than the workspace.
func (l *Layout) patternRules() (all []treeRule) {
	prefix := l.prefix()
	for i, rule := range l.patterns.rules {
		if filepath.IsAbs(rule.Pattern) || rule.Pattern == "." {
			continue
		}
		r := treeRule{rule.Pattern, rule.Unless, l.patterns.reason(i), Checkout}
		switch {
		case r.Why.Kind == Hide, rule.Origin.Managed(), rule.Origin.Source == policy.DefaultSource && anyDepth(rule):
			r.From = UsersTree
		case rule.Origin.Source == policy.DefaultSource:
			r.From = OwnLinked
		}
		if prefix == "" || r.From != Checkout {
			all = append(all, r)
		}
		if prefix == "" {
			continue
		}
		all = append(all, r.below(glob.Literal(prefix), Checkout))
		for depth := range strings.Count(prefix, "/") + 1 {
			if r.Why.Kind == Hide && !anyDepth(rule) {
				all = append(all, r.below("*"+strings.Repeat("/*", depth), rest))
			}
		}
	}
	return all
}

func (r treeRule) below(dir string, from Tree) treeRule {
	r.Glob, r.From = dir+"/"+r.Glob, from
	if r.Unless != "" {
		r.Unless = dir + "/" + r.Unless
	}
	return r
}

func anyDepth(rule policy.Rule) bool { return strings.HasPrefix(rule.Pattern, "**/") }

// prefix is the workspace's path from the top of its repository.
func (l *Layout) prefix() string {
	for _, b := range l.binds {
		if b.Origin == rules.Rest {
			rel, _ := safefs.Rel(b.Source, l.policy.Workspace)
			return rel
		}
	}
	return ""
}

// noteNamed keeps a path that a setting names from the top of a work tree, since it holds in all the others too.
func (p *planner) noteNamed(named rules.Named, workTree string, from Tree) {
	rel, relative := strings.CutPrefix(named.Path, workTree+"/")
	rel = filepath.Clean(rel)
	if !relative || named.Rule == rules.Include || rel == "." || safefs.Within(".git", rel) {
		return
	}
	r := treeRule{Glob: rel, Why: reason{Kind: Protect, Rule: named.Rule, Via: named.Key}, From: from}
	list := &p.outside
	if filepath.IsLocal(rel) {
		r.Glob, list = glob.Literal(rel), &p.named
	}
	if !slices.Contains(*list, r) {
		*list = append(*list, r)
	}
}

// targetRules carry over to other checkouts what links and imports have led to in the workspace.
func (p *planner) targetRules() (all []treeRule) {
	prefix := p.prefix()
	for path, t := range p.targets {
		rel, inside := safefs.Rel(p.policy.Workspace, path)
		led := t.Why.Via != "" || t.Why.Rule.Origin.Agent != ""
		if inside && led && t.Why.Kind == Protect && rel != "" && !safefs.Within(".git", rel) {
			all = append(all, treeRule{Glob: glob.Literal(filepath.Join(prefix, rel)), Why: t.Why, From: Checkout})
		}
	}
	slices.SortFunc(all, func(a, b treeRule) int { return cmp.Compare(a.Glob, b.Glob) })
	return all
}

// tops lists by their host paths the user's mounts and work trees, other than the workspace.
func (l *Layout) tops(workTrees []string, isCheckout func(workTree string) bool) map[string]top {
	tops := map[string]top{}
	for _, b := range l.binds {
		if b.Role == userBind && b.info.Type == dirType && !b.Origin.Implicit() && !safefs.Within(l.policy.Workspace, b.Source) {
			tops[b.Source] = top{Tree: UsersTree, Mount: true, Writable: l.view.writable(b.Source)}
		}
	}
	for _, dir := range workTrees {
		t := top{Tree: UsersTree, Writable: l.view.writable(dir)}
		if isCheckout(dir) {
			t.Tree = Checkout
		} else if pattern.InCache(dir) && !safefs.Within(l.policy.Workspace, dir) && !l.shown(dir) {
			continue // A package manager checks out what it likes there.
		}
		tops[dir] = t
	}
	for _, b := range l.binds {
		if b.Origin == rules.Rest {
			tops[b.Source] = top{Tree: rest}
		}
	}
	delete(tops, l.policy.Workspace)
	return tops
}

func (p *planner) isCheckout(workTree string) bool {
	for _, repo := range p.repos {
		if repo.workTree == workTree && repo.Common == p.repo.Common {
			return true
		}
	}
	return false
}

// searchTops finds what the rules match at some tops. Unless deep says so, it goes no further
// down than a pattern spells out, since a mount may be huge, and the broker judges the rest by name.
func (l *Layout) searchTops(s *scan, tops map[string]top, deep func(top) bool, visit func(path string, why reason) error) error {
	if len(tops) == 0 {
		return nil
	}
	rules := compileTrees(l.patternRules())
	for _, dir := range slices.Sorted(maps.Keys(tops)) {
		t, here := tops[dir], &scan{ctx: s.ctx, workspace: l.policy.Workspace}
		cursor := rules.only(t.holds).In(l.view.formAt(dir))
		if !deep(t) || t.Mount || safefs.Within(l.policy.Workspace, dir) && t.Tree != Checkout {
			cursor = cursor.Shallow()
		}
		here.run(directory{path: dir, cursor: cursor})
		if here.err != nil {
			return here.err
		}
		for _, m := range here.matches {
			// In the workspace, its own rules say what is hidden.
			if t.Tree == rest && safefs.Within(l.policy.Workspace, m.path) {
				continue
			}
			if err := visit(m.path, rules.reasons[m.rule]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) guardTops(s *scan) error {
	p.knownTops = p.tops(p.workTrees, p.isCheckout)
	// Git in the unit reads all of the workspace's repository, and must be told what is hidden there.
	needsMounts := !p.options.Broker || p.Hides() && !p.BrokersReads()
	deep := func(t top) bool { return !p.revising && (needsMounts || t.Tree == rest) }
	return p.searchTops(s, p.knownTops, deep, func(path string, why reason) error {
		if p.unitMade(path) {
			return nil
		}
		return errors.Join(p.guard(path, why), p.guardBroughtIn(path, why.Rule))
	})
}

// NamedAtTop says whether a rule could name this entry of the directory, were that a work tree which the plan does not know.
func (at Place) NamedAtTop(name string) bool {
	if !at.mayBeTop() || at.node != nil && at.node.workTree {
		return false
	}
	return at.plan.index.topNames().In(at.form()).Names(name)
}

// IsUsers says whether the path shows the user's files, and not those of the supervisor or of the unit alone.
func (at Place) IsUsers() bool { return at.mount != nil && at.mount.Role != ownBind }

func (at Place) mayBeTop() bool { return at.IsUsers() && !at.mount.Bind.Staged }

// Bare is the place with none of the rules that hold there.
func (at Place) Bare() Place {
	return Place{plan: at.plan, path: at.path, key: at.key, mount: at.mount}
}

// AsTop adds, from here down, the rules that hold in a kind of work tree.
func (at Place) AsTop(kind Tree) Place {
	if !at.mayBeTop() {
		return at
	}
	t, limit := at.plan.index.trees(), kind
	at.cursors = slices.Clip(at.cursors)
	if kind == UsersTree && !safefs.Within(at.plan.facts.Workspace, at.path) {
		// So far down a mount, it may well be a package manager's.
		limit = Linked
		at.cursors = append(at.cursors, cursor{t.only(func(r treeRule) bool { return r.From <= kind }).In(at.form()), &source{t.reasons, at.path, inMount}})
	}
	at.cursors = append(at.cursors, cursor{t.only(func(r treeRule) bool { return r.From <= limit }).In(at.form()), &source{t.reasons, at.path, firm}})
	return at
}

// Outside names a path that git would run from a kind of work tree here, which lies outside it and is open to the unit.
func (at Place) Outside(kind Tree) (Refusal, bool) {
	for _, r := range at.plan.facts.Outside {
		there := at.plan.At(filepath.Join(at.path, r.Glob))
		guard, guarded := there.Refusal()
		if host, _ := there.Host(); r.From <= kind && at.mayBeTop() && host != "" && (!guarded || guard.Kind == Pin) {
			return Refusal{Kind: Protect, Rule: r.Why.Rule, Top: there.path, Via: r.Why.Via}, true
		}
	}
	return Refusal{}, false
}
