package policy

import (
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
	r := requirer{b, sync.OnceValue(b.projectTops), sync.OnceValue(b.agentHost)}
	for _, l := range m.all() {
		r.require(agents.Protect, l.require.Protect)
		r.require(agents.Hide, l.require.Hide)
	}
	b.Protect, b.Hide = append(b.Protect, protect...), append(b.Hide, hide...)
	for _, l := range m.all() {
		for _, agent := range values(l.require.RulesFrom) {
			if _, err := b.takeRules(string(agent)); err != nil {
				return err
			}
		}
	}
	b.Protect, b.Hide, b.Unenforced = unique(b.Protect), unique(b.Hide), unique(b.Unenforced)
	return b.checkSecretFiles()
}

// requireRules comes before the services, so that a Compose file takes in nothing that must be hidden.
func (b builder) requireRules() error {
	if b.caller.managed == nil || !b.spec.Compose.isSet() {
		return nil
	}
	return b.joinRules(b.caller.managed)
}

// requirer turns required patterns into rules.
type requirer struct {
	builder
	tops func() map[string][]string
	host func() agents.Host
}

func (r requirer) require(effect agents.Effect, patterns []setting[pattern]) {
	for _, p := range patterns {
		text := string(p.value)
		switch rest, inHome := safefs.Rel(homeMark, text); {
		case inHome:
			// HOME is the user's to set, so the account's home counts too.
			for _, home := range unique([]string{caller.AccountHome(), r.home}) {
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
		for _, top := range r.tops()[place] {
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

// projectTops has, for each place, the directories above it that hold a repository or a workload file, and the current one.
func (b builder) projectTops() map[string][]string {
	tops := map[string][]string{}
	isTooHigh := func(dir string) bool { return dir == "/" || safefs.Within(dir, caller.AccountHome()) }
	current := safefs.Trace(b.caller.Dir).Path
	for _, place := range b.places() {
		if !isTooHigh(current) && current != b.home {
			tops[place] = append(tops[place], current)
		}
		for dir := filepath.Dir(place); filepath.IsAbs(dir) && !isTooHigh(dir); dir = filepath.Dir(dir) {
			if _, err := os.Lstat(dir + "/.git"); err == nil || len(FilesIn(dir)) > 0 {
				tops[place] = append(tops[place], dir)
			}
		}
	}
	return tops
}

// checkSecretFiles refuses a variable that would be filled from a file which must be hidden.
func (b builder) checkSecretFiles() error {
	for _, s := range b.Secrets {
		if s.Env == "" || s.File == "" {
			continue
		}
		file := safefs.Trace(s.File).Path
		for _, rule := range b.Hide {
			pattern := rule.Pattern
			if !filepath.IsAbs(pattern) {
				pattern = path.Join(glob.Literal(b.Workspace), pattern)
			}
			if rule.Origin.Managed() && glob.Covers(pattern, file) {
				return contrary(b.originOf("secrets.file", s.File), "the secret from "+s.File, rule.Origin, "that the file is hidden")
			}
		}
	}
	return nil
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
