package mounts

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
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

// Guard is one mount in the unit's namespace.
type Guard struct {
	Kind Kind
	// Path is as the unit sees it, and Host as the host does. Only the last name may be a link.
	Path, Host string
	Rule       policy.Rule
	// Canary is the file, as the policy names it, whose content a Cover shows.
	Canary string
	// File tells the guarded file from any that replaces it.
	File FileID
	// Staged says that it lies on an overlay.
	Staged bool
	// Volatile says that the host replaces it all the time, and to no harm.
	Volatile bool
	// Sealed says that it hides something for the host's sake, and not by the policy.
	Sealed bool
	// Shown lists the mounts below a hidden directory that stay visible.
	Shown []string
}

// FileID tells a file from every other.
type FileID struct {
	Device, Inode uint64
	// Born is in nanoseconds, or zero where the file system keeps no such time.
	Born int64
}

// settle works out every name that the targets have in the unit, and the mounts that guard them.
func (p *planner) settle() (names map[string]reason, guards []Guard, err error) {
	if err := p.guardHardLinks(); err != nil {
		return nil, nil, err
	}
	names = map[string]reason{}
	byPath := map[string]Guard{}
	for path, t := range p.targets {
		if !t.present() && !t.vacant() {
			continue
		}
		for _, at := range p.view.places(path, t.Why.Kind != Pin && t.Info.Type == dirType) {
			why := t.Why
			if t.Info.Type == linkType {
				why.Kind = Protect // What it leads to is a target of its own.
			}
			if old, ok := names[at.unit()]; !p.needs(path, why, at) || ok && old.Kind >= why.Kind {
				continue
			}
			names[at.unit()] = why
			if why.Split {
				why.Kind = Pin
			}
			if t.present() && p.needs(path, why, at) {
				byPath[at.unit()] = p.guardAt(at, path, why, t.Info)
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		if !covered(byPath, byPath[path]) {
			guards = append(guards, byPath[path])
		}
	}
	if len(guards) > maxGuards {
		return nil, nil, tooMany(guards)
	}
	return names, guards, nil
}

func (p *planner) needs(path string, why reason, at place) bool {
	switch {
	case why.Kind == Pin:
		return at.bind.Writable && at.rel != ""
	case why.Kind == Protect:
		// The guard of git's settings also leaves out their credentials.
		return at.bind.Writable || at.bind.Role == userBind && (why.Rule == rules.Config || why.Rule == rules.Include)
	case why.Sealed:
		return !p.private(at.bind)
	}
	// Whoever mounts a part of a hidden directory by name wants to see that part.
	return at.bind.Role != userBind || at.bind.Source == path || !safefs.Within(path, at.bind.Source)
}

func (p *planner) guardAt(at place, path string, why reason, info safefs.Info) Guard {
	g := Guard{Kind: why.Kind, Path: at.unit(), Host: at.host(), Rule: why.Rule, Canary: why.Canary}
	g.Staged, g.Volatile, g.Sealed = at.bind.Staged, why.Volatile, why.Sealed
	if at.rel != "" {
		g.File = FileID(info.ID)
	}
	for _, b := range p.binds {
		inner := b.Role == userBind && b.Target != g.Path && b.Source != path && safefs.Within(g.Path, b.Target)
		if why.Kind == Hide && !why.Sealed && inner && !slices.ContainsFunc(g.Shown, func(s string) bool { return safefs.Within(s, b.Target) }) {
			g.Shown = append(g.Shown, b.Target)
		}
	}
	return g
}

// covered says whether a guard further up does this one's work already.
func covered(guards map[string]Guard, g Guard) bool {
	for path := g.Path; path != "/"; {
		path = filepath.Dir(path)
		above := guards[path]
		if above.Kind == Protect && g.Kind <= Protect ||
			above.Kind >= Hide && !slices.ContainsFunc(above.Shown, func(shown string) bool { return safefs.Within(shown, g.Path) }) {
			return true
		}
	}
	return false
}

func tooMany(guards []Guard) error {
	counts := map[string]int{}
	for _, g := range guards {
		counts[fmt.Sprintf("%q (%s)", g.Rule.Pattern, g.Rule.Origin)]++
	}
	worst := slices.MaxFunc(slices.Collect(maps.Keys(counts)), func(a, b string) int { return counts[a] - counts[b] })
	return fmt.Errorf("the rules need %d mounts, and the limit is %d; %s needs %d: name a directory instead of the files in it",
		len(guards), maxGuards, worst, counts[worst])
}
