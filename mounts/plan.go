package mounts

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/policy"
)

// Plan is all that must be guarded in one unit, as the host was at one moment.
// It is immutable.
type Plan struct {
	facts facts
	index index
}

// facts are the whole of a plan.
type facts struct {
	Began     int64 // by the clock that stamps files
	Workspace string
	Rules     []policy.Rule // those that protect, then those that hide
	Protect   int           // how many protect
	Expect    []policy.Rule
	Git       bool
	Repo      gitdir.Repo // the workspace's

	// TreeRules hold from the tops of work trees. Outside has those whose Glob is a path that leads out of one.
	TreeRules, Outside []treeRule
	Files              map[safefs.ID]*reason

	// These are by the unit's paths.
	Tops       map[string]top
	Mounts     map[string]shown
	Anchors    map[string][]anchor
	Names      map[string]reason
	Exceptions []string
	Opened     []string
	GitDirs    []string
	Guards     []Guard

	// These are by the host's.
	Targets     map[string]target
	Lifting     lifting
	HostTops    map[string]top
	Repos       []string
	WorkTrees   []string
	Followed    []string
	Links       []string // in git directories that no broker guards
	Hidden      []string
	Unmounted   []string // hidden by name alone
	Credentials []string
	Matches     map[string][]string
	Warnings    []string
}

// shown is a mount of the unit: a bind, or a mount of the host that came with one.
type shown struct {
	Bind   Bind
	Role   role
	Source string
	Form   spelling.Form
}

// anchor says that the patterns see a path of the unit as this path of the host.
type anchor struct {
	Host              string
	Shallow, Supplied bool
}

// finish completes f with what the planner has found.
func (p *planner) finish(f facts, s *scan) (_ *Plan, err error) {
	if f.Names, f.Guards, err = p.settle(); err != nil {
		return nil, err
	}
	f.Workspace, f.Git, f.Repo = p.policy.Workspace, p.policy.Git, p.repo
	f.Rules, f.Protect, f.Expect = p.patterns.rules, len(p.policy.Protect), p.policy.Expect
	f.Targets, f.Repos, f.WorkTrees = p.targets, slices.Sorted(maps.Keys(p.repos)), p.workTrees
	f.Links = p.linksInRepos()
	f.Unmounted = p.unmounted
	for _, path := range p.unmounted {
		p.hidden[path] = true
	}
	f.Hidden, f.Warnings = slices.Sorted(maps.Keys(p.hidden)), p.warnings
	f.Mounts, f.Anchors = map[string]shown{}, map[string][]anchor{}
	for _, w := range p.view.mounts {
		if !w.blind {
			f.Mounts[w.target] = shown{w.bind.Bind, w.bind.Role, w.source, w.form}
		}
		if !w.blind && !p.private(w.bind) && !safefs.Within(f.Workspace, w.source) {
			f.Anchors[w.target] = []anchor{{Host: w.source, Supplied: w.bind.Role == ownBind || w.bind.Role == gitBind}}
		}
	}
	for _, d := range s.followed {
		f.Followed = append(f.Followed, d.path)
	}
	f.Followed = slices.Compact(slices.Sorted(slices.Values(f.Followed)))
	for _, path := range append([]string{f.Workspace}, f.Followed...) {
		p.anchor(f.Anchors, path)
	}
	f.Exceptions, f.GitDirs = p.view.inUnit(p.exceptions()), p.view.inUnit(f.Repos)
	f.Lifting = p.lifting()
	f.Opened = slices.DeleteFunc(p.view.inUnit(f.Lifting.Paths), func(path string) bool {
		w, _ := p.view.at(path)
		return !w.bind.Writable
	})
	f.TreeRules, f.Outside, f.Files = slices.Concat(p.named, p.patternRules(), p.targetRules()), p.outside, p.files
	f.HostTops, f.Tops = p.knownTops, map[string]top{}
	for dir, t := range p.knownTops {
		for _, at := range p.view.places(dir, false) {
			f.Tops[at.unit()] = t
		}
	}
	plan := &Plan{facts: f}
	return plan, plan.build()
}

// anchor notes each place where the unit sees a directory, or a part of it, that patterns run through.
func (p *planner) anchor(anchors map[string][]anchor, path string) {
	dir := safefs.Trace(path).Path
	for _, at := range p.view.places(dir, true) {
		rel, ok := p.view.locate(dir).rel(at.root)
		if !ok || at.rel != "" {
			rel = ""
		}
		if below, ok := safefs.Rel(dir, at.source); ok {
			rel = below
		}
		a := anchor{Host: safefs.Join(path, rel), Shallow: !safefs.Within(p.policy.Workspace, dir)}
		if !slices.Contains(anchors[at.unit()], a) {
			anchors[at.unit()] = append(anchors[at.unit()], a)
		}
	}
}

// Workspace is the workspace's path, which is the same on the host and in the unit.
func (p *Plan) Workspace() string { return p.facts.Workspace }

// GuardsGit says whether the hooks and settings of repositories are protected.
func (p *Plan) GuardsGit() bool { return p.facts.Git }

// Guards lists the mounts that guard files, parents first.
func (p *Plan) Guards() []Guard {
	guards := slices.Clone(p.facts.Guards)
	for i := range guards {
		guards[i].Shown = slices.Clone(guards[i].Shown)
	}
	return guards
}

// Mounts says whether a guard is mounted at a path of the unit.
func (p *Plan) Mounts(path string) bool {
	_, found := slices.BinarySearchFunc(p.facts.Guards, path, func(g Guard, path string) int { return cmp.Compare(g.Path, path) })
	return found
}

// Warnings lists what the user should know before the unit starts.
func (p *Plan) Warnings() []string { return slices.Clone(p.facts.Warnings) }

// Hidden lists the host paths of the regular files that the policy hides.
func (p *Plan) Hidden() []string { return slices.Clone(p.facts.Hidden) }

// Guarded lists, in order, the topmost host paths that exist and are protected or hidden.
func (p *Plan) Guarded() []string {
	return slices.Sorted(slices.Values(append(p.topmost(Protect), p.facts.Unmounted...)))
}

// HiddenTops lists, in order, the topmost host paths that exist and are hidden, also in a protected directory.
func (p *Plan) HiddenTops() []string { return slices.Sorted(slices.Values(p.topmost(Hide))) }

func (p *Plan) topmost(least Kind) (tops []string) {
	guarded := func(path string) bool {
		t := p.facts.Targets[path]
		return t.present() && t.Why.Kind >= least && !t.Why.Split
	}
	for path := range p.facts.Targets {
		above := filepath.Dir(path)
		for above != "/" && !guarded(above) {
			above = filepath.Dir(above)
		}
		if guarded(path) && above == "/" {
			tops = append(tops, path)
		}
	}
	return tops
}

// Repos lists the host paths of the git directories that the plan guards.
func (p *Plan) Repos() []string { return slices.Clone(p.facts.Repos) }

// Matches lists the topmost matches of a protect pattern, from the workspace.
func (p *Plan) Matches(pattern string) []string { return slices.Clone(p.facts.Matches[pattern]) }

// WorkTrees lists the other work trees that the unit can write, by their paths from the workspace.
func (p *Plan) WorkTrees() []string {
	var nested []string
	for _, workTree := range p.facts.WorkTrees {
		inMount := p.facts.HostTops[workTree].Writable && !safefs.Within(workTree, p.facts.Workspace)
		rel, _ := filepath.Rel(p.facts.Workspace, workTree)
		if rel != "." && (inMount || filepath.IsLocal(rel)) {
			nested = append(nested, rel)
		}
	}
	slices.Sort(nested)
	return nested
}

// Protects says whether a path from the workspace root is protected or hidden:
// by a pattern, or as another way to something that is.
func (p *Plan) Protects(rel string) bool {
	protects := func(path string) bool {
		at := p.at(path, true)
		if at.mount != nil && at.mount.Role == userBind {
			return at.above != nil
		}
		r, ok := at.Refusal()
		return ok && r.Kind != Pin && !r.ReadOnly
	}
	host := filepath.Join(p.facts.Workspace, rel)
	if filepath.IsLocal(rel) {
		return protects(host) || p.reachesAny(host, protects)
	}
	for target, w := range p.facts.Mounts {
		if below, ok := safefs.Rel(w.Source, host); ok && protects(safefs.Join(target, below)) {
			return true
		}
	}
	return false
}
