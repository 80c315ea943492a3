package mounts

import (
	"path/filepath"

	"agent-supervisor/internal/mounts/tree"
	"agent-supervisor/internal/policy"
)

// Refusal says why a unit may not change a path.
type Refusal struct {
	Rule policy.Rule
	// Expected says that the workload's "expect" list foresaw it.
	Expected bool
	// Pin says that the path is only a directory that may not be renamed or removed.
	Pin bool
	// Hint is a way round, for when it is git that was refused.
	Hint string
}

const (
	configHint   = `git cannot save settings in a unit: leave out -u ("git push origin HEAD"), pass --no-track, or use "git -c KEY=VALUE"`
	checkoutHint = `git left the old content in place; "git update-index --skip-worktree PATH" keeps it out of your commits`
	worktreeHint = `other worktrees are read-only in a unit; add or remove them on the host, or use "git clone . DIR"`
)

// Rule explains a path of the unit, which is absolute and free of links.
func (p *Plan) Rule(path string) (Refusal, bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	path = filepath.Clean(path)
	access := p.access(path)
	if access.Rule == (policy.Rule{}) {
		return Refusal{}, false
	}
	r := Refusal{Rule: access.Rule, Expected: p.expected(path), Pin: access.State == Pinned}
	switch {
	case r.Rule == gitConfig:
		r.Hint = configHint
	case r.Rule == gitWorktree:
		r.Hint = worktreeHint
	case access.State == Protected && r.Rule != gitHooks && r.Rule != gitPointer && p.repo.Dir != "":
		r.Hint = checkoutHint
	}
	return r, true
}

func (p *Plan) expected(path string) bool {
	rel, ok := tree.Rel(p.policy.Workspace, path)
	if !ok && p.repo.Common != "" {
		// So that ".git/config" means the same in a linked worktree.
		rel, ok = tree.Rel(p.repo.Common, path)
		rel = tree.Join(".git", rel)
	}
	if ok {
		_, ok = p.expect.Covers(rel)
	}
	return ok
}

// Protects says whether a path from the workspace root is protected or hidden:
// by a pattern, or as another way to something that is.
func (p *Plan) Protects(rel string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	_, matched := p.cursor.Covers(filepath.Clean(rel))
	path := filepath.Join(p.policy.Workspace, rel)
	_, guarded := p.guardOver(path)
	return matched || guarded || p.vacancy(path) != nil
}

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
	found := []Access{p.access(path)}
	if found[0].State == Unmounted || found[0].Source != "" {
		return found
	}
	if r := resolve(path); r.path != path {
		if len(r.links) > 0 && r.links[0].path != path {
			found = nil // the link is on the way, and path itself is nothing
		}
		found = append(found, p.access(r.path))
	}
	return found
}

// Layout describes every bind and guard, in no order.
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
	return layout
}
