package mounts

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// State says what a unit may do with a path.
type State string

// The states of a path.
const (
	Unmounted State = "unmounted" // nothing of the host is there
	Writable  State = "writable"
	Staged    State = "staged"
	ReadOnly  State = "read-only"
	Pinned    State = "pinned"
	Protected State = "protected"
	Hidden    State = "hidden"
	Canary    State = "canary"
	Watched   State = "watched" // protected but absent
)

// Access is what a unit may do with a path, and why.
type Access struct {
	Path  string
	State State
	// Source is the host's path, if it differs.
	Source string
	// Rule is empty unless something is refused. Origin is its origin, or else the mount's.
	Rule   policy.Rule
	Origin policy.Origin
	// Via is the protected path of which this is a link's target or another name.
	Via string
}

func (p *Plan) access(path string) Access {
	w, rel := p.view.at(path)
	if w == nil {
		return Access{Path: path, State: Unmounted}
	}
	a := Access{Path: path, State: Writable, Origin: w.bind.Origin}
	host := tree.Join(w.source, rel)
	if host != path {
		a.Source = host
	}
	because := func(state State, why reason) Access {
		a.State, a.Rule, a.Origin, a.Via = state, why.rule, why.rule.Origin, why.via
		return a
	}
	if g, ok := p.guardOver(path); ok {
		return because(map[Kind]State{Protect: Protected, Hide: Hidden, Cover: Canary}[g.Kind], g.target.reason)
	}
	switch {
	case !w.bind.Writable && w.bind.role == ownBind:
		a.State = ReadOnly
		return a
	case !w.bind.Writable && w.bind.role == gitBind:
		return because(ReadOnly, reason{rule: gitWorktree})
	case !w.bind.Writable:
		return because(ReadOnly, reason{rule: policy.Rule{Pattern: w.bind.Target, Origin: w.bind.Origin}})
	case w.bind.Overlay != nil:
		a.State = Staged
	}
	if t := p.vacancy(host); t != nil {
		return because(Watched, t.reason)
	}
	if rel, ok := tree.Rel(p.policy.Workspace, host); ok {
		if i, ok := p.cursor.Covers(rel); ok && i < len(p.policy.Protect) {
			return because(Watched, reason{rule: p.rules[i]})
		}
	}
	if g, ok := p.guards[path]; ok {
		return because(Pinned, reason{rule: g.target.rule})
	}
	return a
}

// vacancy returns the absent protected target at or above a host path, if any.
func (p *Plan) vacancy(path string) *target {
	for ; path != "/"; path = filepath.Dir(path) {
		if t := p.targets[path]; t != nil && t.kind == Protect && !t.present() {
			return t
		}
	}
	return nil
}

// Explain describes a path of the unit, and then what it leads to, if that differs.
func (p *Plan) Explain(path string) []Access {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if a := p.access(path); a.Source != "" {
		return []Access{a} // not a path of the host, whose links we could follow
	}
	path = tree.Join(resolve(filepath.Dir(path)).path, strings.Trim(filepath.Base(path), "/"))
	found := []Access{p.access(path)}
	if r := resolve(path); r.path != path && found[0].State != Unmounted {
		found = append(found, p.access(r.path))
	}
	return found
}

// Layout describes every bind and guard, each followed by those below it.
func (p *Plan) Layout() []Access {
	p.mu.RLock()
	defer p.mu.RUnlock()
	var layout []Access
	for _, b := range p.binds {
		if p.guards[b.Target].Kind == Pin {
			layout = append(layout, p.access(b.Target))
		}
	}
	for path := range p.guards {
		layout = append(layout, p.access(path))
	}
	slices.SortFunc(layout, func(a, b Access) int {
		return slices.Compare(strings.Split(a.Path, "/"), strings.Split(b.Path, "/"))
	})
	return layout
}
