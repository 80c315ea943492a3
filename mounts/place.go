package mounts

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/policy"
)

// Refusal says why a unit may not change a path.
type Refusal struct {
	Kind Kind
	Rule policy.Rule
	// Top is the path, at or above the one asked about, that the rule names.
	Top string
	// Tree is the top of the work tree or mount from which the rule holds, unless that is the workspace.
	Tree string
	// Via is the protected path of which this is a link's target or another name.
	Via string
	// ReadOnly says that no rule applies, and the mount that shows the path is read-only.
	ReadOnly bool
	// Way says that the path leads to an exception or to an unprotected path, so that it may be made as a directory.
	Way bool
	// Temporary says that the unit may have a file there for a while, in order to save an unprotected one.
	Temporary bool
	// Expected says that the workload's "expect" list foresaw the refusal.
	Expected bool
}

// index is the facts, arranged for looking up paths. Its keys are paths as key spells them.
type index struct {
	patterns, expect patterns
	nodes            map[string]*node
	exceptions       []string
	lifting          lifting
	// loose lists the mounts on which several names may reach one file, parents first.
	loose  []string
	lister *spelling.Lister
	// Most runs need these late, or never.
	trees    func() treeRules
	topNames func() pattern.Cursor
	topHides func() pattern.Cursor
}

// cursor is how far some rules have come.
type cursor struct {
	pattern.Cursor
	*source
}

// source says what a cursor's matches mean.
type source struct {
	reasons []reason
	tree    string
	hold    hold
}

// hold says how far a rule holds. All but firm ones are for Place.Unwalked.
type hold uint8

const (
	firm hold = iota
	inMount
	inPackages
)

// unwalked is a match that is not firm.
type unwalked struct {
	Refusal
	hold hold
}

// node is a path of the unit where the plan has something to say, or one on the way there.
type node struct {
	mount   *shown
	cursors []cursor
	name    *reason
	// below says that there are more nodes further down.
	below bool
	// bindBelow says that one of them is a bind.
	bindBelow bool
	// holds is the strongest guard among its own entries; Pin stands for none.
	holds Kind
	repo  bool
	// workTree says that the rules for a top hold from here.
	workTree bool
}

func (p *Plan) build() (err error) {
	f, x := &p.facts, &p.index
	x.nodes = map[string]*node{}
	if x.patterns, err = compile(f.Workspace, f.Rules, f.Protect); err != nil {
		return err
	}
	if x.expect, err = compile(f.Workspace, f.Expect, len(f.Expect)); err != nil {
		return err
	}
	// The keys below a mount depend on its form.
	for _, path := range slices.Sorted(maps.Keys(f.Mounts)) {
		w := f.Mounts[path]
		x.node(path).mount = &w
		if w.Form != spelling.Exact {
			x.loose, x.lister = append(x.loose, path), spelling.OnHost()
		}
		for dir := path; dir != "/"; {
			dir = filepath.Dir(dir)
			x.node(dir).bindBelow = true
		}
	}
	own := &source{}
	for i := range f.Rules {
		own.reasons = append(own.reasons, x.patterns.reason(i))
	}
	for path, anchors := range f.Anchors {
		for _, a := range anchors {
			c := x.patterns.at(a.Host)
			if a.Supplied {
				c = x.patterns.supplied(c)
			} else if a.Shallow {
				c = c.Shallow()
			}
			x.addCursor(path, cursor{c, own})
		}
	}
	p.buildTops()
	for path, why := range f.Names {
		x.node(path).name = &why
		if why.Kind != Pin && !why.Sealed {
			parent := x.node(filepath.Dir(path))
			parent.holds = max(parent.holds, why.Kind)
		}
	}
	for _, path := range f.GitDirs {
		x.node(path).repo = true
	}
	for _, path := range f.Exceptions {
		x.exceptions = append(x.exceptions, x.key(path))
		x.addCursor(path, cursor{x.patterns.anywhere(), own})
	}
	x.lifting.Fixed = f.Lifting.Fixed
	for _, path := range f.Opened {
		x.lifting.Paths = append(x.lifting.Paths, x.key(path))
	}
	return nil
}

func (p *Plan) buildTops() {
	f, x := &p.facts, &p.index
	x.trees = sync.OnceValue(func() treeRules { return compileTrees(f.TreeRules) })
	x.topNames = sync.OnceValue(func() pattern.Cursor {
		return x.trees().only(func(r treeRule) bool { return r.From <= UsersTree && !anyDepth(r.Why.Rule) })
	})
	x.topHides = sync.OnceValue(func() pattern.Cursor {
		return x.trees().only(func(r treeRule) bool { return r.Why.Kind >= Hide })
	})
	x.node(f.Workspace).workTree = true
	for path, t := range f.Tops {
		n, c := x.node(path), x.trees().only(t.holds)
		n.workTree = !t.Mount
		if t.Mount {
			x.addCursor(path, cursor{c, &source{x.trees().reasons, path, inMount}})
			c = c.Shallow()
		}
		x.addCursor(path, cursor{c, &source{x.trees().reasons, path, firm}})
	}
}

func (x *index) addCursor(path string, c cursor) {
	n := x.node(path)
	_, form := x.spell(path)
	n.cursors = append(n.cursors, cursor{c.In(form), c.source})
}

func (x *index) node(path string) *node {
	key := x.key(path)
	if x.nodes[key] == nil {
		x.nodes[key] = new(node)
		if path != "/" {
			x.node(filepath.Dir(path)).below = true
		}
	}
	return x.nodes[key]
}

// Place is what a plan says of one path of the unit. The answers depend on the
// name alone, and hold whether or not anything is there.
type Place struct {
	plan      *Plan
	path, key string
	node      *node // nil unless the plan names this path or one below it
	mount     *shown
	cursors   []cursor
	// above is the strongest guard at or above the path, other than a pin.
	above    *Refusal
	unwalked *unwalked
	// required says that a rule of the managed policy is among those that hold here.
	required bool
	// inCommit asks about the path's name in a commit, which no mount of the user's covers.
	inCommit bool
}

// At looks up a clean, absolute path of the unit, in which no directory is a link.
func (p *Plan) At(path string) Place { return p.at(path, false) }

func (p *Plan) at(path string, inCommit bool) Place {
	at := Place{plan: p, path: "/", key: "/", node: p.index.nodes["/"], inCommit: inCommit}
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		at = at.Step(name)
	}
	return at
}

// Step moves to an entry of the directory.
func (at Place) Step(name string) Place { return at.step(name, true) }

// Entry is a quicker Step, for a caller who will not go further down.
func (at Place) Entry(name string) Place { return at.step(name, false) }

func (at Place) step(name string, further bool) Place {
	x := &at.plan.index
	next := Place{plan: at.plan, path: safefs.Join(at.path, name), mount: at.mount, above: at.above, required: at.required, inCommit: at.inCommit}
	next.key = next.path
	if len(x.loose) > 0 {
		next.key = safefs.Join(at.key, at.form().Spell(name))
	}
	if at.node != nil && at.node.below {
		next.node = x.nodes[next.key]
	}
	n := next.node
	if n != nil && n.mount != nil {
		next.mount = n.mount
		next.keepProtected(at.cursors, name)
	} else {
		next.unwalked = at.unwalked
		for _, c := range at.cursors {
			if !further && !c.Names(name) {
				continue
			}
			next.keep(cursor{c.Step(name), c.source})
			if pattern.Skipped(name) && c.hold != inPackages {
				next.keep(cursor{c.Deep().Step(name), &source{c.reasons, c.tree, inPackages}})
			}
		}
	}
	if n != nil {
		next.cursors = append(next.cursors, n.cursors...)
	}
	next.judge()
	return next
}

func (at *Place) keep(c cursor) {
	if c.Live() || len(c.Matched()) > 0 {
		at.cursors = append(at.cursors, c)
	}
}

// keepProtected carries rules into a mount of the user's: the managed policy's, and all that protect a commit.
func (at *Place) keepProtected(outer []cursor, name string) {
	if at.mount.Role != userBind {
		return
	}
	for _, c := range outer {
		holds := func(i int) bool {
			why := c.reasons[i]
			return why.Kind == Protect && (at.inCommit || why.Rule.Origin.Managed())
		}
		at.keep(cursor{c.Only(holds).Step(name), c.source})
	}
}

// judge applies the rules that name this very path.
func (at *Place) judge() {
	if at.above != nil && at.above.Way {
		above := *at.above
		above.Way = at.isWay(&above)
		if above.Rule.Origin.Source == policy.DefaultSource && slices.Contains(at.plan.index.exceptions, at.key) {
			at.above = nil
		} else {
			at.above = &above
		}
	}
	// A part of a hidden directory that the user has mounted by name stays visible.
	shown := at.node != nil && at.node.mount != nil && at.node.mount.Role == userBind && at.node.name == nil
	if shown && at.above != nil && at.above.Kind == Hide {
		at.above = nil
	}
	if at.node != nil && at.node.name != nil && at.node.name.Kind != Pin {
		name := at.node.name
		at.required = at.required || name.Rule.Origin.Managed()
		at.apply(Refusal{Kind: name.Kind, Rule: name.Rule, Via: name.Via, Way: name.Split})
	}
	for _, c := range at.cursors {
		for _, i := range c.Matched() {
			why := c.reasons[i]
			r := Refusal{Kind: why.Kind, Rule: why.Rule, Via: why.Via, Tree: c.tree, Top: at.path}
			r.Way = at.isWay(&r)
			at.required = at.required || r.Rule.Origin.Managed()
			switch {
			case r.Kind == Hide && shown:
			case c.hold == firm:
				at.apply(r)
			case at.unwalked == nil || r.Kind > at.unwalked.Kind:
				at.unwalked = &unwalked{r, c.hold}
			}
		}
	}
	at.unprotect()
}

// apply keeps the refusal that holds furthest.
func (at *Place) apply(r Refusal) {
	r.Top = at.path
	above, l := at.above, at.plan.index.lifting
	switch {
	case above == nil, r.Kind > above.Kind:
	case above.Way && (!r.Way || r.Rule.Origin.Source != policy.DefaultSource):
	case l.yields(above.Kind, above.Rule) && !l.yields(r.Kind, r.Rule):
	default:
		return
	}
	at.above = &r
}

func (at *Place) leadsToException() bool {
	return slices.ContainsFunc(at.plan.index.exceptions, func(path string) bool { return safefs.Within(at.key, path) })
}

// Refusal says why the unit may not change the path, if it may not.
func (at Place) Refusal() (r Refusal, ok bool) {
	switch w := at.mount; {
	case at.above != nil && (at.above.Kind > Protect || w == nil || w.Bind.Writable):
		r = *at.above
	case w == nil || !w.Bind.Writable && w.Role == ownBind:
		return r, false
	case !w.Bind.Writable && w.Role == gitBind:
		r = Refusal{Kind: Protect, Rule: rules.Worktree, Top: w.Bind.Target, ReadOnly: true}
	case !w.Bind.Writable:
		r = Refusal{Kind: Protect, Rule: policy.Rule{Pattern: w.Bind.Target, Origin: w.Bind.Origin}, Top: w.Bind.Target, ReadOnly: true}
	case at.node != nil && at.node.name != nil:
		r = Refusal{Kind: Pin, Rule: at.node.name.Rule, Top: at.path}
	default:
		return r, false
	}
	r.Expected, r.Temporary = at.plan.Expects(at.path), at.isTemporary(r)
	return r, true
}

// Expects says whether the workload's "expect" list foresees a refusal at a path of the unit.
func (p *Plan) Expects(path string) bool {
	f, named := &p.facts, path
	if rel, ok := safefs.Rel(f.Repo.Common, path); ok && f.Repo.Common != "" && !safefs.Within(f.Workspace, path) {
		// So that ".git/config" means the same in a linked worktree.
		path = safefs.Join(f.Workspace+"/.git", rel)
	}
	// A workload cannot excuse what the managed policy refuses.
	return len(f.Expect) > 0 && slices.ContainsFunc(p.index.expect.at(path).Matched(), func(i int) bool {
		by := f.Expect[i].Origin
		return by.Managed() || by.Implicit() || !p.At(named).required
	})
}

// Host returns the path on the host, and the bind that shows it. Both are zero if none does.
func (at Place) Host() (string, Bind) {
	if at.mount == nil {
		return "", Bind{}
	}
	if at.mount.Bind.Source == at.mount.Bind.Target {
		return at.path, at.mount.Bind
	}
	rel, _ := safefs.Rel(at.mount.Bind.Target, at.path)
	return safefs.Join(at.mount.Bind.Source, rel), at.mount.Bind
}

// Mounted says whether a planned mount begins at this very path.
func (at Place) Mounted() bool { return at.node != nil && at.node.mount != nil }

// LeadsToBind says whether a planned mount begins somewhere below the path.
func (at Place) LeadsToBind() bool { return at.node != nil && at.node.bindBelow }

// Live says whether anything below the path can be guarded.
func (at Place) Live() bool {
	return at.above != nil || at.node != nil && at.node.below || slices.ContainsFunc(at.cursors, func(c cursor) bool { return c.hold == firm && c.Live() })
}

// Holds returns the strongest guard among the directory's own entries, if one is guarded.
func (at Place) Holds() (Kind, bool) {
	if at.node == nil {
		return Pin, false
	}
	return at.node.holds, at.node.holds != Pin
}

// HasRepo says whether a path of the unit is a git directory that the plan guards.
func (p *Plan) HasRepo(path string) bool {
	n := p.index.nodes[p.index.key(path)]
	return n != nil && n.repo
}

// Leads says whether a symbolic link by this name would lie on the way to a
// protected path, and so could put anything there.
func (at Place) Leads(name string) bool {
	next := at.Step(name)
	return next.node != nil && next.node.below ||
		slices.ContainsFunc(at.cursors, func(c cursor) bool { return c.hold == firm && c.Follow(name).Live() })
}

// Names says whether an entry of the directory is guarded by a rule, or leads to a path that is.
// It is quick for a name that no rule spells out.
func (at Place) Names(name string) bool {
	x := &at.plan.index
	key := safefs.Join(at.key, at.form().Spell(name))
	if at.above == nil && x.nodes[key] == nil && !slices.ContainsFunc(at.cursors, func(c cursor) bool { return c.Names(name) }) {
		return false
	}
	r, guarded := at.Step(name).Refusal()
	return guarded && !r.ReadOnly || at.Leads(name)
}

// InClone lifts, from here down, the patterns that begin with "**". They are
// meant for the user's files, and not for a repository that the unit has cloned.
// So are those for the top of a mount, if the clone fills it.
func (at Place) InClone() Place {
	at.cursors = slices.Clone(at.cursors)
	for i, c := range at.cursors {
		at.cursors[i].Cursor = c.Only(func(rule int) bool { return c.tree != at.path && !anyDepth(c.reasons[rule].Rule) })
	}
	return at
}
