package mounts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/imports"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// planner is the scratch work behind one plan.
type planner struct {
	Layout
	// unitMade says whether the running unit made the git directory or pointer at a host path.
	unitMade func(path string) bool
	// revising says that the unit is running.
	revising bool
	// earlier is the plan that is being revised.
	earlier facts

	targets   map[string]target // by host path
	workTrees []string
	repos     map[string]repository // by git directory
	shared    map[safefs.ID]*hardLink
	hidden    map[string]bool
	files     map[safefs.ID]*reason
	// unmounted lists the files that only the broker hides.
	unmounted []string
	knownTops map[string]top
	// named and outside hold the relative paths in git's settings: those in a work tree, and those that lead out of it.
	named, outside []treeRule
}

func (l *Layout) newPlanner() *planner {
	return &planner{
		Layout: *l, unitMade: func(string) bool { return false }, targets: map[string]target{},
		repos: map[string]repository{}, shared: map[safefs.ID]*hardLink{}, hidden: map[string]bool{},
		files: map[safefs.ID]*reason{},
	}
}

// Plan walks the layout to find what must be guarded.
func (l *Layout) Plan(ctx context.Context) (*Plan, error) {
	began := fileClock()
	p, s := l.newPlanner(), l.walk(ctx)
	s.sockets = append(s.sockets, boundSockets()...)
	if err := p.guardAll(s); err != nil {
		return nil, err
	}
	p.warnUnmatched(s)
	f := facts{
		Credentials: p.credentials(s),
		Began:       began,
		Matches:     s.byPattern(l.policy.Workspace, func(i int) (string, bool) { return l.patterns.rules[i].Pattern, i < len(l.policy.Protect) }),
	}
	return p.finish(f, s)
}

func (l *Layout) walk(ctx context.Context) *scan {
	s := &scan{ctx: ctx, workspace: l.policy.Workspace, exceptions: l.exceptions(), afresh: l.patterns.anywhere()}
	s.run(l.roots()...)
	return s
}

// roots are the places where a walk begins. Of the user's writable mounts only
// the tops are searched for repositories: they are often caches, far too large to walk.
func (l *Layout) roots() []directory {
	if l.options.NoWorkspace && len(l.policy.Mounts) == 0 {
		return nil
	}
	roots := []directory{{path: l.policy.Workspace, cursor: l.patterns.at(l.policy.Workspace), reach: everywhere}}
	for i := range l.binds {
		roots = append(roots, l.root(&l.binds[i]))
	}
	return roots
}

func (l *Layout) root(b *bind) directory {
	root := directory{path: b.Source}
	if !safefs.Within(l.policy.Workspace, b.Source) && !l.private(b) {
		root.cursor = l.patterns.at(b.Source)
	}
	if b.Role == ownBind || b.Role == gitBind {
		root.cursor = l.patterns.supplied(root.cursor)
	} else if b.Role == userBind && b.Writable && b.info.Type == dirType {
		root.reach = 2
	}
	return root
}

// supplied is the cursor at a bind that the user did not ask for, such as a
// toolchain. A user's rule for all of the home does not take it away, and it is too large to walk.
func (p patterns) supplied(c pattern.Cursor) pattern.Cursor {
	matched := c.Matched()
	return c.Only(func(i int) bool { return !slices.Contains(matched, i) || p.rules[i].Origin.Managed() }).Shallow()
}

func (p *planner) guardAll(s *scan) error {
	if s.err != nil {
		return s.err
	}
	for _, step := range []func(*scan) error{p.guardDenied, p.guardMatches, p.guardRepos, p.guardTops, p.hideUnwalked, p.guardSockets, p.guardSources, p.guardCanaries} {
		if err := step(s); err != nil {
			return err
		}
	}
	return nil
}

var workloadFile = policy.Rule{Pattern: "workload file", Origin: builtIn}

func (p *planner) guardMatches(s *scan) error {
	for _, m := range s.matches {
		why := p.patterns.reason(m.rule)
		if err := p.guardAround(m.path, why); err != nil {
			return err
		}
		if err := p.guardBroughtIn(m.path, why.Rule); err != nil {
			return err
		}
	}
	for _, d := range s.closed {
		if err := p.guardClosed(d.path); err != nil {
			return err
		}
	}
	if file := p.policy.File; file != "" && !safefs.Within(p.policy.Workspace, file) {
		return p.guard(file, reason{Kind: Protect, Rule: workloadFile})
	}
	return nil
}

// guardBroughtIn protects what a default's match has an agent read or run: the imports of
// instructions, and the scripts that settings name. The policy has rules for those at the workspace's root.
func (p *planner) guardBroughtIn(path string, rule policy.Rule) error {
	if filepath.Dir(path) == p.policy.Workspace || rule.Origin.Source != policy.DefaultSource || p.lifting().covers(path) {
		return nil
	}
	var errs []error
	guard := func(file string, origin policy.Origin) {
		rel, inside := safefs.Rel(p.policy.Workspace, file)
		if !inside {
			rel = file
		}
		if rel != "" && p.view.writable(file) && !safefs.Within(path, file) && !slices.Contains(p.policy.Lifted, glob.Literal(rel)) {
			errs = append(errs, p.protect(file, policy.Rule{Pattern: glob.Literal(rel), Origin: origin}))
		}
	}
	if agent := imports.Agent(path); agent != "" {
		imported, err := imports.Of(path, p.options.Home)
		errs = append(errs, err)
		for _, i := range imported {
			guard(i.Path, policy.Origin{Source: i.From, Line: i.Line, Agent: agent})
		}
	}
	for _, s := range agents.ScriptsBy(path, p.options.Home) {
		guard(s.Path, policy.Origin{Source: s.File, Line: s.Line, Agent: s.Agent})
	}
	return errors.Join(errs...)
}

// exceptions lists the host paths that are carved out of a default protection.
// It takes a broker to protect the rest of their directories.
func (l *Layout) exceptions() []string {
	var paths []string
	for _, rule := range l.policy.Except {
		if path := filepath.Join(l.policy.Workspace, rule.Pattern); l.brokered(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// guardAround guards a match but for the exceptions below it.
func (p *planner) guardAround(path string, why reason) error {
	exceptions := p.exceptions()
	if why.Rule.Origin.Source != policy.DefaultSource || !slices.ContainsFunc(exceptions, func(e string) bool { return safefs.Within(path, e) }) {
		return p.guard(path, why)
	}
	entries, err := safefs.List(path)
	if err != nil {
		return p.guard(path, why) // It is a link, or something else that has no entries.
	}
	if slices.Contains(exceptions, path) {
		return nil
	}
	p.pin(path, why.Rule)
	for _, entry := range entries {
		if err := p.guardAround(safefs.Join(path, entry.Name), why); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) warnUnmatched(s *scan) {
	for i, rule := range p.patterns.rules {
		switch {
		case rule.Origin.Implicit() || rule.Origin.Managed() || filepath.IsAbs(rule.Pattern) || slices.ContainsFunc(s.matches, func(m match) bool { return m.rule == i }):
		case i >= len(p.policy.Protect):
			p.warn("%q (%s) matches nothing, so it hides nothing yet", rule.Pattern, rule.Origin)
		default:
			p.warn("%q (%s) matches nothing yet; the unit may not create it", rule.Pattern, rule.Origin)
		}
	}
}

var unreadable = policy.Rule{Pattern: "unreadable directory", Origin: builtIn}

// guardClosed protects the directories that we cannot look into, but a unit
// could enter, if need be after a chmod.
func (p *planner) guardClosed(dirs ...string) error {
	for _, dir := range dirs {
		if canOpenUp(dir) {
			p.warn("%s cannot be listed, so all of it is read-only; \"chmod u+rx\" lifts that", dir)
			if err := p.guard(dir, reason{Kind: Protect, Rule: unreadable}); err != nil {
				return err
			}
		}
	}
	return nil
}

// canOpenUp says whether a unit could get into a directory that we cannot list.
func canOpenUp(dir string) bool {
	info, err := safefs.Stat(unix.AT_FDCWD, dir)
	return err == nil && (int(info.UID) == os.Geteuid() || unix.Access(dir, unix.X_OK) == nil)
}

var canaryFile = policy.Rule{Pattern: "canary file", Origin: builtIn}

// guardCanaries covers the files that canaries stand in for. A canary outside
// every bind needs no guard: the unit's init writes it.
func (p *planner) guardCanaries(*scan) error {
	for _, canary := range p.policy.Canaries {
		w, rel := p.view.at(canary.File)
		if w == nil {
			continue
		}
		host := safefs.Join(w.source, rel)
		if r := safefs.Trace(host); r.Info.Type != fileType || len(p.view.places(r.Path, false)) == 0 {
			return fmt.Errorf("canary file %s: inside a mount a canary can only cover a file that exists; create it, or choose a path under ~", canary.File)
		}
		if err := p.guard(host, reason{Kind: Cover, Rule: canaryFile, Canary: canary.File}); err != nil {
			return err
		}
	}
	return nil
}
