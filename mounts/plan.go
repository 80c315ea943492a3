// Package mounts turns a policy and a file tree into what a unit's mount
// namespace must hold, puts that in place, and keeps it there.
//
// The runtime makes only the plain binds. Every guard is mounted from here, on
// descriptors, between the creation of the task and its start. The adversary is
// the unit, and whoever wrote the workspace before it; the host's user is not.
package mounts

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/gitdir"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// The limits on a plan. The kernel's own is 100,000 mounts to a namespace.
const (
	MaxBinds  = 256
	MaxGuards = 10000
)

// Options is what a plan needs beyond the policy.
type Options struct {
	// Own are the supervisor's binds. Their sources may lie in a denied path.
	Own []Bind
	// Deny lists host paths that no other bind may show.
	Deny []string
	// Overlay is passed on to the workspace's bind.
	Overlay []string
	// GitOverlay does the same for a repository that lies outside the workspace.
	GitOverlay []string
	// Home is the caller's home directory.
	Home string
}

// Plan is the mounts of one unit.
type Plan struct {
	policy *policy.Policy
	home   string
	deny   []string
	binds  []Bind
	view   view
	rules  []policy.Rule  // Protect, then Hide
	cursor pattern.Cursor // of rules, at the workspace
	expect pattern.Cursor
	began  int64       // by the clock that stamps files
	repo   gitdir.Repo // the workspace's, if the unit can see it

	// What the walk found.
	matches   map[string][]string
	dirs      []string
	workTrees []string
	repos     map[string]repository // by git directory

	mu       sync.RWMutex       // for the rest, which follows the host's changes
	targets  map[string]*target // by host path
	links    map[string]string  // the text of the links that were there before the unit
	shared   map[tree.ID]*hardLink
	hidden   map[string]bool
	guarded  map[tree.ID]bool // every file that has been a target
	removed  map[string]bool  // the targets that the host has removed or replaced
	guards   map[string]Guard // by the unit's path
	warnings []string
}

// New checks the sources of the binds. It walks nothing.
func New(pol *policy.Policy, o Options) (*Plan, error) {
	p := &Plan{
		policy: pol, home: o.Home, rules: slices.Concat(pol.Protect, pol.Hide),
		matches: map[string][]string{}, repos: map[string]repository{}, targets: map[string]*target{},
		links: map[string]string{}, shared: map[tree.ID]*hardLink{}, hidden: map[string]bool{}, guarded: map[tree.ID]bool{},
		removed: map[string]bool{}, began: fileClock(),
	}
	var err error
	if p.cursor, err = compile(p.rules); err != nil {
		return nil, err
	}
	if p.expect, err = compile(pol.Expect); err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(o.Deny, daemonSockets(o.Home)) {
		p.deny = append(p.deny, resolve(path).path)
	}
	if err := p.planBinds(o); err != nil {
		return nil, err
	}
	if p.view, err = newView(p.binds); err != nil {
		return nil, err
	}
	return p, p.checkSources()
}

func compile(rules []policy.Rule) (pattern.Cursor, error) {
	patterns := make([]string, len(rules))
	for i, rule := range rules {
		patterns[i] = rule.Pattern
	}
	return pattern.Compile(patterns)
}

// Binds lists what the runtime must mount, parents first.
func (p *Plan) Binds() []Bind { return slices.Clone(p.binds) }

// Walk finds what must be guarded.
func (p *Plan) Walk() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.newScan()
	s.enter = func(d directory) bool {
		p.dirs = append(p.dirs, d.path)
		return true
	}
	s.run(p.roots()...)
	if s.err != nil {
		return s.err
	}
	p.matches = s.byPattern(p.policy.Workspace, func(i int) (string, bool) { return p.rules[i].Pattern, i < len(p.policy.Protect) })
	maps.Copy(p.links, s.links)
	for _, step := range []func(*scan) error{p.guardDenied, p.guardMatches, p.guardRepos, p.guardSockets, p.guardSources} {
		if err := step(s); err != nil {
			return err
		}
	}
	return p.settle()
}

// roots are the workspace and, for their repositories only, the tops of the
// user's writable mounts. Those are often caches, far too large to walk.
func (p *Plan) roots() []directory {
	roots := []directory{{path: p.policy.Workspace, cursor: p.cursor, reach: everywhere}}
	for _, b := range p.binds {
		if b.role == userBind && b.Writable && b.info.Type == dirType {
			roots = append(roots, directory{path: b.Source, reach: 2})
		}
	}
	return roots
}

var unreadable = policy.Rule{Pattern: "unreadable directory", Origin: builtIn}

func (p *Plan) guardMatches(s *scan) error {
	matched := make([]bool, len(p.rules))
	for _, m := range s.matches {
		matched[m.rule] = true
		kind := Protect
		if m.rule >= len(p.policy.Protect) {
			kind = Hide
		}
		if err := p.guard(m.path, reason{kind: kind, rule: p.rules[m.rule]}); err != nil {
			return err
		}
	}
	for i, rule := range p.rules {
		switch {
		case matched[i] || rule.Origin.Source == policy.DefaultSource || strings.HasPrefix(rule.Origin.Source, "preset "):
		case i >= len(p.policy.Protect):
			p.warn("%q (%s) matches nothing, so it hides nothing", rule.Pattern, rule.Origin)
		default:
			p.warn("%q (%s) matches nothing; whatever appears there will be kept out of the workspace", rule.Pattern, rule.Origin)
		}
	}
	for _, d := range s.closed {
		if err := p.guardClosed(d.path); err != nil {
			return err
		}
	}
	if file := p.policy.File; file != "" && !tree.Within(p.policy.Workspace, file) {
		return p.guard(file, reason{kind: Protect, rule: policy.Rule{Pattern: "workload file", Origin: builtIn}})
	}
	return nil
}

// guardClosed protects the directories that we cannot look into, but a unit
// could enter, if need be after a chmod.
func (p *Plan) guardClosed(dirs ...string) error {
	for _, dir := range dirs {
		if canOpenUp(dir) {
			p.warn("%s cannot be listed, so all of it is read-only; \"chmod u+rx\" lifts that", dir)
			if err := p.guard(dir, reason{kind: Protect, rule: unreadable}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Plan) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
}

// Cover shows content in place of the file at path, as the unit sees it. It
// returns false if the path lies in no bind.
func (p *Plan) Cover(path string, content []byte) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w, rel := p.view.at(path)
	if w == nil {
		return false, nil
	}
	r := resolve(tree.Join(w.source, rel))
	if r.info.Type != fileType || len(p.view.places(r.path, false)) == 0 {
		return false, fmt.Errorf("canary file %s: inside a mount a canary can only cover a file that exists; create it, or choose a path under ~", path)
	}
	rule := policy.Rule{Pattern: "canary file", Origin: builtIn}
	if err := p.guard(tree.Join(w.source, rel), reason{kind: Cover, rule: rule, content: content}); err != nil {
		return false, err
	}
	return true, p.settle()
}

// Warnings lists what the user should know before the unit starts.
func (p *Plan) Warnings() []string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.Clone(p.warnings)
}

// Hidden lists the host paths of the regular files that the policy hides.
func (p *Plan) Hidden() []string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.Sorted(maps.Keys(p.hidden))
}

// Matches lists the topmost matches of a protect pattern, from the workspace.
func (p *Plan) Matches(pattern string) []string { return slices.Clone(p.matches[pattern]) }

// WorkTrees lists the work trees nested in the workspace, from its root.
func (p *Plan) WorkTrees() []string {
	var nested []string
	for _, workTree := range p.workTrees {
		if rel, ok := tree.Rel(p.policy.Workspace, workTree); ok && rel != "" {
			nested = append(nested, rel)
		}
	}
	slices.Sort(nested)
	return nested
}

// Glob is Matches for any patterns, without a plan.
func Glob(workspace string, patterns []string) (map[string][]string, error) {
	cursor, err := pattern.Compile(patterns)
	if err != nil {
		return nil, err
	}
	s := &scan{workspace: workspace, links: map[string]string{}}
	s.run(directory{path: workspace, cursor: cursor})
	return s.byPattern(workspace, func(i int) (string, bool) { return patterns[i], true }), s.err
}
