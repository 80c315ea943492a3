package mounts

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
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
	at := p.At(path)
	host, bind := at.Host()
	a := Access{Path: path, State: Writable, Origin: bind.Origin}
	if host != path {
		a.Source = host
	}
	r, refused := at.Refusal()
	if hide, hidden := at.Hidden(host); hidden && (refused || safefs.Trace(host).Info.Type != dirType) {
		r, refused = hide, true
	}
	switch {
	case host == "":
		a.State = Unmounted
	case refused:
		a.State, a.Rule, a.Origin, a.Via = p.stateOf(r), r.Rule, r.Rule.Origin, r.Via
	case !bind.Writable:
		a.State = ReadOnly
	case bind.Staged:
		a.State = Staged
	}
	return a
}

func (p *Plan) stateOf(r Refusal) State {
	switch {
	case r.ReadOnly:
		return ReadOnly
	case r.Kind == Protect && !p.Mounts(r.Top):
		return Watched
	}
	return [...]State{Pin: Pinned, Protect: Protected, Hide: Hidden, Cover: Canary}[r.Kind]
}

// Explain describes a path of the unit and then, if it is a link on the host, what it leads to.
func (p *Plan) Explain(path string) []Access {
	if a := p.access(path); a.Source != "" {
		return []Access{a} // It is no path of the host, whose links we could follow.
	}
	path = safefs.Join(safefs.Trace(filepath.Dir(path)).Path, strings.Trim(filepath.Base(path), "/"))
	found := []Access{p.access(path)}
	if r := safefs.Trace(path); r.Path != path && found[0].State != Unmounted {
		found = append(found, p.access(r.Path))
	}
	return found
}

// Tree describes every bind and guard, each followed by those below it.
func (p *Plan) Tree() []Access {
	paths := map[string]bool{}
	for _, w := range p.facts.Mounts {
		paths[w.Bind.Target] = true
	}
	for _, g := range p.facts.Guards {
		paths[g.Path] = true
	}
	var all []Access
	for path := range paths {
		all = append(all, p.access(path))
	}
	slices.SortFunc(all, func(a, b Access) int {
		return slices.Compare(strings.Split(a.Path, "/"), strings.Split(b.Path, "/"))
	})
	return all
}
