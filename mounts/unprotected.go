package mounts

import (
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// To unprotect a path lifts the rules that name it, or a directory above it. Such a directory is
// then split: each of its other entries gets a guard, and it stays protected by name.

// lifting says which paths are unprotected, and from which rules.
type lifting struct {
	Paths []string
	Fixed []policy.Fixed
}

// yields says whether a guard gives way to an unprotected path.
func (l lifting) yields(kind Kind, rule policy.Rule) bool {
	return len(l.Paths) > 0 && Yields(Refusal{Kind: kind, Rule: rule}, l.Fixed)
}

// Yields says whether a refusal is of a kind that Layout.Unprotect lifts.
func Yields(r Refusal, fixed []policy.Fixed) bool {
	// Git's rules are not written as patterns, and so have no name in "unprotect". Nor have the workload's files.
	own := r.Rule.Origin == rules.Hooks.Origin && !policy.Liftable(r.Rule.Pattern) || r.Rule.Origin == builtIn
	return r.Kind == Protect && !r.ReadOnly && !own && !slices.ContainsFunc(fixed, func(f policy.Fixed) bool { return f.Rule == r.Rule })
}

// leadsTo says whether a path is unprotected, or a directory above one that is.
func (l lifting) leadsTo(path string) bool {
	return slices.ContainsFunc(l.Paths, func(open string) bool { return safefs.Within(path, open) })
}

func (l lifting) covers(path string) bool {
	return slices.ContainsFunc(l.Paths, func(open string) bool { return safefs.Within(open, path) })
}

// temporary says whether a program would use the path while it saves an unprotected file. A name
// that a rule picks out, and not that file with it, means something of its own, as a.code-workspace does.
func (l lifting) temporary(path string, rule policy.Rule) bool {
	picks := func(path string) bool { return glob.Covers("/"+filepath.Base(rule.Pattern), "/"+filepath.Base(path)) }
	return slices.ContainsFunc(l.Paths, func(open string) bool {
		beside := filepath.Dir(open) == filepath.Dir(path) && pattern.Temporary(filepath.Base(path), filepath.Base(open))
		return beside && (picks(open) || !picks(path))
	})
}

func (l *Layout) lifting() lifting { return lifting{l.options.Unprotected, l.fixed} }

// lift unprotects more paths. Below them, the names that rules come from stay protected.
func (l *Layout) lift(paths []string) (err error) {
	p := *l.policy
	p.Protect = slices.Clone(p.Protect)
	for _, path := range paths {
		for _, name := range policy.RuleFiles() {
			_, rest := glob.Descend("/**/"+name, path)
			for _, below := range rest {
				rule := policy.Rule{Pattern: glob.Literal(path) + "/" + below, Origin: builtIn}
				if !slices.Contains(p.Protect, rule) {
					p.Protect = append(p.Protect, rule)
				}
			}
		}
	}
	l.policy = &p
	l.options.Unprotected = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.options.Unprotected, paths))))
	l.patterns, err = compile(p.Workspace, slices.Concat(p.Protect, p.Hide), len(p.Protect))
	l.patterns.formAt = l.view.formAt
	return err
}

// spares says whether a host path is to get no guard for a reason. Of the temporary names, only
// those that were there before are the user's.
func (p *planner) spares(path string, why reason) bool {
	l := p.lifting()
	if !l.yields(why.Kind, why.Rule) {
		return false
	}
	return slices.Contains(l.Paths, path) || p.earlier.Lifting.temporary(path, why.Rule) && !p.earlier.Targets[path].present()
}

// split guards a directory but for the unprotected paths below it.
func (p *planner) split(dir safefs.Way, why reason) error {
	why.Split = true
	if !p.set(dir.Path, dir.Info, why) || dir.Info.Type == 0 {
		return nil
	}
	entries, err := safefs.List(dir.Path)
	if err != nil && !safefs.Gone(err) {
		return err
	}
	why.Split, why.Part = false, true
	for _, entry := range entries {
		if err := p.guard(safefs.Join(dir.Path, entry.Name), why); err != nil {
			return err
		}
	}
	return nil
}

// Unprotected lists the host paths that the operator has unprotected.
func (p *Plan) Unprotected() []string { return slices.Clone(p.facts.Lifting.Paths) }

// Unprotects says whether a host path is one of those, or lies in one.
func (p *Plan) Unprotects(host string) bool { return p.facts.Lifting.covers(host) }

// Opened lists the paths of the unit at which it sees an unprotected path, and could write.
func (p *Plan) Opened() []string { return slices.Clone(p.facts.Opened) }

// unprotect lifts what yields, if the path is an unprotected one.
func (at *Place) unprotect() {
	l := at.plan.index.lifting
	if !slices.Contains(l.Paths, at.key) {
		return
	}
	if at.above != nil && l.yields(at.above.Kind, at.above.Rule) {
		at.above = nil
	}
	if at.unwalked != nil && l.yields(at.unwalked.Kind, at.unwalked.Rule) {
		at.unwalked = nil
	}
}

// isWay says whether a refusal is lifted at the path or below it.
func (at *Place) isWay(r *Refusal) bool {
	l := at.plan.index.lifting
	return r.Kind == Protect && r.Rule.Origin.Source == policy.DefaultSource && at.leadsToException() ||
		l.yields(r.Kind, r.Rule) && l.leadsTo(at.key)
}

func (at Place) isTemporary(r Refusal) bool {
	l := at.plan.index.lifting
	return l.yields(r.Kind, r.Rule) && !r.ReadOnly && (at.node == nil || at.node.name == nil) && l.temporary(at.key, r.Rule)
}

const (
	unprotectedVersion = 1
	// unprotectedName is in the directory of a unit that has had a path unprotected.
	unprotectedName = "unprotected.json"
)

type unprotectedRecord struct {
	V     int           `json:"v"`
	Paths []safefs.Name `json:"paths"`
}

// SaveUnprotected keeps the plan's unprotected paths for whoever judges the unit if its supervisor dies.
func (p *Plan) SaveUnprotected(unitDir string) error {
	record := unprotectedRecord{V: unprotectedVersion}
	for _, path := range p.facts.Lifting.Paths {
		record.Paths = append(record.Paths, safefs.Name(path))
	}
	return state.Save(filepath.Join(unitDir, unprotectedName), record)
}

// LoadUnprotected returns what SaveUnprotected has kept, if anything.
func LoadUnprotected(unitDir string) (paths []string, err error) {
	var record unprotectedRecord
	err = state.Load(filepath.Join(unitDir, unprotectedName), &record, &record.V, unprotectedVersion)
	if os.IsNotExist(err) {
		return nil, nil
	}
	for _, path := range record.Paths {
		paths = append(paths, string(path))
	}
	return paths, err
}
