package policy

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

// joinRules puts the required patterns first, so that a refusal names them and not a rule that could be lifted.
func (b builder) joinRules(m *Managed) error {
	protect, hide := b.Protect, b.Hide
	b.Protect, b.Hide = nil, nil
	b.Warnings, b.Unenforced = slices.Clip(b.Warnings), slices.Clip(b.Unenforced)
	r := requirer{b, map[string][]string{}, sync.OnceValue(b.agentHost)}
	for _, l := range m.all() {
		r.require(agents.Protect, l.require.Protect)
		r.require(agents.Hide, l.require.Hide)
	}
	b.Protect, b.Hide = leading(unique(b.Protect), protect), leading(unique(b.Hide), hide)
	for _, l := range m.all() {
		for _, agent := range values(l.require.RulesFrom) {
			if _, err := b.takeRules(string(agent)); err != nil {
				return err
			}
			b.Protect, b.Hide, b.Unenforced = unique(b.Protect), unique(b.Hide), unique(b.Unenforced)
		}
	}
	return cmp.Or(r.checkShown(m), r.checkStaged(m))
}

// leading returns the required rules, and then the others that are none of them.
func leading(required, others []Rule) []Rule {
	all := slices.Grow(required, len(others))
	for _, rule := range others {
		if !slices.Contains(required, rule) {
			all = append(all, rule)
		}
	}
	return all
}

// requireRules comes before the services, so that a Compose file takes in nothing that must be hidden.
func (b builder) requireRules() error {
	if !b.spec.Compose.isSet() {
		return nil
	}
	m, err := b.caller.readManaged()
	if m == nil {
		return err
	}
	return b.joinRules(m)
}

// accountHome has its links resolved. It is empty if there is none.
func accountHome() string { return Caller{Home: caller.AccountHome()}.resolvedHome() }

// requirer turns required patterns into rules.
type requirer struct {
	builder
	tops map[string][]string
	host func() agents.Host
}

func (r requirer) require(effect agents.Effect, patterns []setting[pattern]) {
	for _, p := range patterns {
		text := string(p.value)
		switch rest, inHome := safefs.Rel(homeMark, text); {
		case inHome:
			// HOME is the user's to set, so the account's home counts too.
			for _, home := range unique([]string{accountHome(), r.home}) {
				if home != "" {
					r.onHost(effect, path.Join(glob.Literal(home), rest), p.at)
				}
			}
		case filepath.IsAbs(text):
			r.onHost(effect, text, p.at)
		default:
			r.inProjects(effect, text, p.at)
		}
	}
}

func (r requirer) add(effect agents.Effect, pattern string, at Origin) {
	if effect == agents.Hide {
		r.Hide = append(r.Hide, Rule{Pattern: pattern, Origin: at})
	} else {
		r.Protect = append(r.Protect, Rule{Pattern: pattern, Origin: at})
	}
}

// onHost also holds in a linked worktree what the pattern says of the repository's main one.
func (r requirer) onHost(effect agents.Effect, pattern string, at Origin) {
	r.addAgentRule(agents.Rule{Effect: effect, Pattern: pattern}, at)
	if h := r.host(); h.Checkout != "" {
		root := append(slices.Clip(h.Above), r.Workspace)[0]
		inside, _ := glob.Reroot(pattern[1:], "/", h.Checkout) // The pattern was found to split.
		for _, rest := range inside {
			r.addAgentRule(agents.Rule{Effect: effect, Pattern: path.Join(glob.Literal(root), rest)}, at)
		}
	}
}

// inProjects holds a pattern from the top of the workspace, and of each project that the unit is shown only a part of.
func (r requirer) inProjects(effect agents.Effect, pattern string, at Origin) {
	r.add(effect, pattern, at)
	for _, place := range r.places() {
		for _, top := range r.topsAround(place) {
			moved, _ := glob.Reroot(pattern, top, place) // Likewise.
			for _, rest := range moved {
				switch {
				case rest == pattern:
				case place != r.Workspace:
					r.add(effect, path.Join(glob.Literal(place), rest), at)
				case rest == ".":
					r.warnf("%s makes the whole workspace %s", at, outcome(effect))
					fallthrough
				default:
					r.add(effect, rest, at)
				}
			}
		}
	}
}

// places lists the workspace, and the sources of the mounts outside it.
func (b builder) places() []string {
	places := []string{b.Workspace}
	for _, m := range b.Mounts {
		if !safefs.Within(b.Workspace, m.Source) {
			places = append(places, m.Source)
		}
	}
	return unique(places)
}

// topsAround lists the directories above a path that hold a repository or a workload file, and the current one.
func (r requirer) topsAround(place string) []string {
	if tops, known := r.tops[place]; known {
		return tops
	}
	var tops []string
	if current := safefs.Trace(r.caller.Dir).Path; current != "/" && !safefs.Within(current, r.home) {
		tops = append(tops, current)
	}
	for dir := filepath.Dir(place); filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
		// A repository of dotfiles does not make the home a project.
		if _, err := os.Lstat(dir + "/.git"); (err == nil || len(FilesIn(dir)) > 0) && (dir != r.home || dir != accountHome()) {
			tops = append(tops, dir)
		}
	}
	r.tops[place] = unique(tops)
	return r.tops[place]
}

// checkShown refuses to show by its own name what must be hidden. A mount of it would lie above the rule, and a variable outside it.
func (r requirer) checkShown(m *Managed) error {
	check := func(what, path string, from Origin) error {
		if at, hidden := r.hides(m, path); hidden {
			return contrary(from, what+path, at, "that it is hidden")
		}
		return nil
	}
	errs := []error{check("the workspace ", r.Workspace, r.workspaceOrigin())}
	for _, mount := range r.Mounts {
		errs = append(errs, check("the mount of ", mount.Source, mount.Origin))
	}
	for _, s := range r.Secrets {
		if s.Env != "" && s.File != "" {
			errs = append(errs, check("the secret from ", safefs.Trace(s.File).Path, r.originOf("secrets.file", s.File)))
		}
	}
	return cmp.Or(errs...)
}

// hides returns the required pattern's place, if one covers a path of the host.
func (r requirer) hides(m *Managed, name string) (Origin, bool) {
	covers := func(top, pattern string) bool {
		if !path.IsAbs(pattern) {
			pattern = path.Join(glob.Literal(top), pattern)
		}
		return glob.Covers(pattern, name)
	}
	for _, rule := range r.Hide {
		if rule.Origin.Managed() && covers(r.Workspace, rule.Pattern) {
			return rule.Origin, true
		}
	}
	for _, l := range m.all() {
		for _, p := range l.require.Hide {
			if slices.ContainsFunc(r.topsAround(name), func(top string) bool { return covers(top, string(p.value)) }) {
				return p.at, true
			}
		}
	}
	return Origin{}, false
}

// checkNewMounts refuses a part of a project that would need rules of its own, which a running unit cannot be given.
func (m *Managed) checkNewMounts(running *Policy, mounts []Mount, c Caller) error {
	for _, mount := range mounts {
		b := builder{Policy: &Policy{Workspace: running.Workspace, Mounts: []Mount{mount}}, caller: c, home: c.resolvedHome()}
		if err := b.joinRules(m); err != nil {
			return err
		}
		needed := lacking(ruleKey, b.Hide, running.Hide)
		if mount.Writable {
			needed = append(needed, lacking(ruleKey, b.Protect, running.Protect)...)
		}
		for _, rule := range needed {
			if rule.Origin.Managed() && safefs.Within(glob.Literal(mount.Source), rule.Pattern) {
				return mount.Origin.errorf("the managed policy guards %s (%s), and a running unit cannot be given that rule; start the unit again with this mount", rule.Pattern, rule.Origin)
			}
		}
	}
	return nil
}

// checkStaged refuses a mount through which the unit would write directly to a project that must be staged.
func (r requirer) checkStaged(m *Managed) error {
	for _, l := range m.all() {
		if l.require.Mode.value != Staged {
			continue
		}
		project := append(slices.Clone(r.topsAround(r.Workspace)), r.Workspace)
		project = slices.DeleteFunc(project, func(top string) bool { return !safefs.Within(top, r.Workspace) })
		for _, mount := range r.Mounts {
			overlaps := func(top string) bool { return safefs.Within(top, mount.Source) || safefs.Within(mount.Source, top) }
			if mount.Writable && !mount.Origin.Managed() && slices.ContainsFunc(project, overlaps) {
				return contrary(mount.Origin, "the writable mount of "+mount.Source, l.require.Mode.at, "that the project is staged")
			}
		}
	}
	return nil
}
