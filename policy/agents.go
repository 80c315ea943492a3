package policy

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

// settingsOf begins the Source of a rule that protects an agent's settings.
const settingsOf = "settings of "

// setAgentRules makes the path rules in the agents' own settings the unit's.
func (b builder) setAgentRules() error {
	if slices.Contains(agents.WithRules(), b.Preset) {
		if _, err := b.takeRules(b.Preset); err != nil {
			return err
		}
	}
	for _, agent := range b.spec.RulesFrom {
		found, err := b.takeRules(string(agent.value))
		if err != nil {
			return err
		}
		if !found {
			b.warnf("%s: %s has no settings here, so no rules come from it", agent.at, agent.value)
		}
	}
	return nil
}

// takeRules adds one agent's rules, and says whether it has any settings.
func (b builder) takeRules(agent string) (bool, error) {
	host := b.agentHost()
	if b.caller.StateDir != "" {
		host.Fetched = agents.FetchedDir(b.caller.StateDir, agent)
	}
	settings, err := agents.Named(agent).ReadRules(host)
	if err != nil {
		return false, fmt.Errorf("cannot read the rules of %s: %w; correct the file, since a unit must not start without them", agent, err)
	}
	origin := func(p agents.Place) Origin { return Origin{Source: p.File, Line: p.Line, Agent: agent} }
	for _, rule := range settings.Rules {
		b.addAgentRule(rule, origin(rule.Place))
	}
	// What a unit wrote in one of these would set the next unit's rules.
	for _, file := range settings.Files {
		b.protectAgentFile(file, Origin{Source: settingsOf + agent, Agent: agent})
	}
	for _, o := range settings.Omissions {
		b.Unenforced = append(b.Unenforced, Unenforced{Rule: o.Text, Reason: o.Reason, Origin: origin(o.Place)})
		if o.Surprising {
			b.warnf("%s: %s is left to the agent and does not bind its shell, since %s", origin(o.Place), o.Text, o.Reason)
		}
	}
	return settings.Found, nil
}

// rootFS is the host's files. Unlike os.DirFS, it takes names that are not UTF-8.
type rootFS struct{}

func (rootFS) Open(name string) (fs.File, error)          { return os.Open("/" + name) }
func (rootFS) Stat(name string) (fs.FileInfo, error)      { return os.Stat("/" + name) }
func (rootFS) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir("/" + name) }

func (b builder) agentHost() agents.Host {
	h := agents.Host{FS: rootFS{}, Held: b.caller.files, Workspace: b.Workspace, Home: b.home, LookupEnv: b.caller.lookupEnv}
	isLinked := func(root string, repo gitdir.Repo) bool { return repo.Dir != repo.Common && repo.Owns(root) }
	root := b.Workspace
	repo, err := gitdir.Find(root)
	// Any other repository here may be a unit's, made to shed the rules of the one above.
	if err != nil || !isLinked(root, repo) {
		root, repo = gitdir.Above(b.Workspace, b.home)
	}
	if root == "" {
		return h
	}
	for dir := b.Workspace; dir != root; {
		dir = filepath.Dir(dir)
		h.Above = slices.Insert(h.Above, 0, dir)
	}
	if isLinked(root, repo) {
		h.Checkout = filepath.Dir(repo.Common)
	}
	return h
}

func (b builder) protectAgentFile(name string, at Origin) {
	if !b.isDefault(name) {
		b.addAgentRule(agents.Rule{Effect: agents.Protect, Pattern: glob.Literal(name)}, at)
	}
}

// addAgentRule also adds the rule as it reads with the links at its start
// resolved, since that is how the workspace and the mounts are known.
func (b builder) addAgentRule(rule agents.Rule, at Origin) {
	b.addHostRule(rule, at)
	base := glob.Base(rule.Pattern)
	if safefs.Within(b.Workspace, base) {
		return
	}
	for dir := base; dir != "/"; dir = filepath.Dir(dir) {
		resolved, err := filepath.EvalSymlinks(dir)
		if err != nil {
			continue
		}
		if resolved != dir {
			move := func(pattern string) string {
				if rest, ok := safefs.Rel(glob.Literal(dir), pattern); ok {
					return path.Join(glob.Literal(resolved), rest)
				}
				return pattern
			}
			moved := rule
			moved.Pattern, moved.Unless = move(rule.Pattern), nil
			for _, pattern := range rule.Unless {
				moved.Unless = append(moved.Unless, move(pattern))
			}
			b.addHostRule(moved, at)
		}
		return
	}
}

// addHostRule splits a rule into what it says of the workspace, and of the rest of the host.
func (b builder) addHostRule(rule agents.Rule, at Origin) {
	rules := &b.Protect
	if rule.Effect == agents.Hide {
		rules = &b.Hide
	}
	if !safefs.Within(b.Workspace, glob.Base(rule.Pattern)) {
		*rules = append(*rules, Rule{Pattern: rule.Pattern, Unless: glob.Any(rule.Unless), AnyCase: rule.AnyCase, Origin: at})
		for _, m := range b.Mounts {
			if (m.Writable || rule.Effect == agents.Hide) && glob.Covers(rule.Pattern, m.Source, rule.Unless...) {
				b.warnf("%s makes all of the mount of %s %s", at, m.Source, outcome(rule.Effect))
			}
		}
	}
	if glob.Covers(rule.Pattern, b.Workspace, rule.Unless...) {
		*rules = append(*rules, Rule{Pattern: ".", Origin: at})
		b.warnf("%s makes the whole workspace %s", at, outcome(rule.Effect))
		return
	}
	var unless []string
	for _, pattern := range rule.Unless {
		_, rest := glob.Descend(pattern, b.Workspace)
		unless = append(unless, rest...)
	}
	_, patterns := glob.Descend(rule.Pattern, b.Workspace)
	for _, pattern := range patterns {
		*rules = append(*rules, Rule{Pattern: pattern, Unless: glob.Any(unless), AnyCase: rule.AnyCase, Origin: at})
	}
}

func outcome(effect agents.Effect) string {
	if effect == agents.Hide {
		return "unreadable"
	}
	return "read-only"
}
