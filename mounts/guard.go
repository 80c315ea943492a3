package mounts

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/tree"
)

// Kind says what a guard does. Each kind also does what those before it do.
type Kind uint8

// The kinds of guard.
const (
	Pin     Kind = iota // a directory that cannot be renamed or removed
	Protect             // read-only, with all below it
	Hide                // empty
	Cover               // a file with other content
)

func (k Kind) String() string { return [...]string{"pinned", "protected", "hidden", "canary"}[k] }

// Guard is one mount in the unit's namespace. Its exported fields are all that Arm needs.
type Guard struct {
	Kind    Kind
	Path    string // as the unit sees it, with no link but perhaps the last name
	Content []byte // of a Cover

	target *target
	place  place
}

// settle works out the guards from the targets.
func (p *Plan) settle() error {
	if err := p.guardHardLinks(); err != nil {
		return err
	}
	guards := map[string]Guard{}
	for path, t := range p.targets {
		if !t.present() {
			continue
		}
		if t.kind != Pin {
			p.guarded[t.info.ID] = true
		}
		for _, at := range p.view.places(path, t.kind != Pin && t.info.Type == dirType) {
			g := Guard{t.kind, at.unit(), t.content, t, at}
			if t.info.Type == linkType {
				g.Kind = Protect // what it leads to is a target of its own
			}
			if old, ok := guards[g.Path]; p.needs(g) && (!ok || old.Kind < g.Kind) {
				guards[g.Path] = g
			}
		}
	}
	p.guards = maps.Clone(guards)
	maps.DeleteFunc(p.guards, func(path string, g Guard) bool {
		for path != "/" {
			if path = filepath.Dir(path); guards[path].Kind >= Hide || guards[path].Kind == Protect && g.Kind <= Protect {
				return true
			}
		}
		return false
	})
	if len(p.guards) > MaxGuards {
		return p.tooMany()
	}
	return nil
}

func (p *Plan) needs(g Guard) bool {
	switch g.Kind {
	case Pin:
		return g.place.bind.Writable && g.place.rel != ""
	case Protect:
		return g.place.bind.Writable
	default:
		return !g.target.sealed || !p.private(g.place.bind)
	}
}

func (p *Plan) tooMany() error {
	counts := map[string]int{}
	for _, g := range p.guards {
		counts[fmt.Sprintf("%q (%s)", g.target.rule.Pattern, g.target.rule.Origin)]++
	}
	worst := slices.MaxFunc(slices.Collect(maps.Keys(counts)), func(a, b string) int { return counts[a] - counts[b] })
	return fmt.Errorf("the rules need %d mounts, and the limit is %d; %s needs %d: name a directory instead of the files in it",
		len(p.guards), MaxGuards, worst, counts[worst])
}

// sortedGuards puts parents first.
func (p *Plan) sortedGuards() []Guard {
	return slices.SortedFunc(maps.Values(p.guards), func(a, b Guard) int { return cmp.Compare(a.Path, b.Path) })
}

// guardOver returns the nearest guard, other than a pin, at or above a path of the unit.
func (p *Plan) guardOver(path string) (Guard, bool) {
	for ; tree.Within("/", path) && path != "/"; path = filepath.Dir(path) {
		if g := p.guards[path]; g.Kind != Pin {
			return g, true
		}
	}
	return Guard{}, false
}
