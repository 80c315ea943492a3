package why

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

const (
	// maxNamed keeps each list of the rules to about a line.
	maxNamed = 12
	// maxWord bounds a name that the unit chose.
	maxWord = 300

	advice = "This is the user's rule, not a fault. Do not work round this; ask the user, and say what you need and why.\n"
)

// Rules tells an agent what holds in its unit, in a few lines.
func Rules(p *policy.Policy) string {
	var b strings.Builder
	b.WriteString("You run under supervisor, a sandbox. Its rules bind every tool and command alike.\n")
	var protected, hidden []string
	for _, rule := range p.Protect {
		if rule.Origin.Source != policy.DefaultSource && !filepath.IsAbs(rule.Pattern) {
			protected = append(protected, rule.Pattern)
		}
	}
	if slices.ContainsFunc(p.Protect, func(rule policy.Rule) bool { return rule.Origin.Source == policy.DefaultSource }) {
		protected = slices.Insert(protected, 0, "files that steer agents, hooks or CI (such as AGENTS.md)")
	}
	for _, rule := range p.Hide {
		if !filepath.IsAbs(rule.Pattern) && !coversCanary(p, rule.Pattern) {
			hidden = append(hidden, rule.Pattern)
		}
	}
	if len(protected) > 0 {
		fmt.Fprintf(&b, "Read-only: %s.\n", list(protected))
	}
	if len(hidden) > 0 {
		fmt.Fprintf(&b, "Hidden, so they look empty: %s.\n", list(hidden))
	}
	b.WriteString(network(p))
	b.WriteString(services(p))
	b.WriteString(remotes(p))
	for _, c := range p.Credentials {
		b.WriteString(credential(c))
	}
	b.WriteString("If something is refused, do not work round it; ask the user. \"supervisor why\" explains each refusal.\n")
	b.WriteString("To ask for more: " + requestUsage + "\n")
	return b.String()
}

// coversCanary says whether a hidden path holds a canary. It does not look empty, and saying that it should would give it away.
func coversCanary(p *policy.Policy, hidden string) bool {
	cursor, err := pattern.Compile([]string{hidden})
	return slices.ContainsFunc(p.Canaries, func(c policy.Canary) bool {
		rel, covered := safefs.Rel(p.Workspace, c.File)
		if covered && err == nil {
			_, covered = cursor.Covers(rel)
		}
		return covered
	})
}

func remotes(p *policy.Policy) string {
	switch {
	case p.Remote == policy.RemoteFetch:
		return "Git can fetch from the repository's remotes, and cannot push.\n"
	case p.Remote != policy.RemotePush:
		return ""
	case len(p.Branches) > 0:
		return fmt.Sprintf("Git can fetch from the repository's remotes, and push these branches: %s.\n", list(p.Branches))
	}
	return "Git can fetch from the repository's remotes, and push a new branch or the present one, but never the default branch.\n"
}

func credential(c policy.Credential) string {
	if c.ReadyMade() {
		return fmt.Sprintf("The usual tools for %s are signed in, with limited rights.\n", c.Name)
	}
	var hosts, calls []string
	for _, host := range c.Hosts {
		hosts = append(hosts, host.Name)
	}
	for _, call := range c.Allow {
		calls = append(calls, call.String())
	}
	return fmt.Sprintf("$%s works as the key for %s, for: %s.\n", c.Env, list(hosts), list(calls))
}

func network(p *policy.Policy) string {
	var hosts []string
	for _, host := range p.Network.Allow {
		if !host.Origin.Implicit() {
			hosts = append(hosts, host.Name)
		}
	}
	switch {
	case p.Network.Mode == policy.HostNetwork:
		return ""
	case len(hosts) == 0:
		return "No other host on the network can be reached.\n"
	}
	return fmt.Sprintf("Only these hosts can be reached: %s.\n", list(hosts))
}

func list(items []string) string {
	var named []string
	for _, item := range items {
		item = word(item)
		if !slices.Contains(named, item) {
			named = append(named, item)
		}
	}
	if more := len(named) - maxNamed; more > 0 {
		named = append(named[:maxNamed], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(named, ", ")
}

// word keeps a name on its line, where it cannot pass for a sentence of the supervisor's.
func word(name string) string {
	if len(name) > maxWord {
		name = strings.ToValidUTF8(name[:maxWord], "") + "..."
	}
	return text.Line(name)
}

func explainUndo(e *audit.Event) string {
	return fmt.Sprintf("supervisor: %s, with an undo. Files may differ from what you last saw, so read them again; do not redo that work unless the user asks.\n", word(e.Detail))
}

// explain says in one line what was refused, and by which rule.
func explain(p *policy.Policy, e *audit.Event) string {
	switch e.Kind {
	case audit.NetBlocked:
		if e.Rule == audit.RuleTokens {
			return fmt.Sprintf("supervisor refused a connection to %s: %s.", word(e.Host), word(e.Detail))
		}
		if strings.HasPrefix(e.Rule, audit.RuleCredential) {
			return fmt.Sprintf("supervisor refused a request to %s with the %s: %s.", word(e.Host), e.Rule, word(e.Detail))
		}
		line := fmt.Sprintf("supervisor refused a connection to %s: %s.", word(e.Host), e.Rule)
		if e.Rule == audit.RuleUnlisted {
			line += fmt.Sprintf(" You can ask for it with: supervisor request --host %s --reason TEXT", word(e.Host))
		}
		return line
	case audit.PushBlocked:
		return fmt.Sprintf("supervisor refused a push of %s: %s.", word(e.Ref), word(cmp.Or(e.Detail, e.Rule)))
	case audit.SyscallBlocked:
		return fmt.Sprintf("supervisor refused the system call %s: %s.", e.Syscall, e.Rule)
	}
	short := func(path string) string {
		rel, inside := safefs.Rel(p.Workspace, path)
		if !inside {
			return word(path)
		}
		return word(cmp.Or(rel, "."))
	}
	rule, origin := word(e.Rule), e.Origin
	if slices.ContainsFunc(p.Canaries, func(c policy.Canary) bool { return c.File == e.Path }) || strings.Contains(rule, "canary") {
		return fmt.Sprintf("supervisor refused a change to %q: it is protected by the rule %s.", short(e.Path), short(e.Path))
	}
	reason := "it is protected by the rule " + rule
	switch {
	case rule == audit.RuleSystem || rule == audit.RuleUnresolved:
		reason = "it is read-only here; you can write to the workspace, your home and /tmp"
	case rule == audit.RuleUndo:
		reason = "it could not be undone"
	case origin == policy.DefaultSource:
		reason += ", a default"
	case filepath.IsAbs(origin):
		reason += ", from " + short(origin)
	}
	if e.Detail != "" {
		reason += "; " + word(e.Detail)
	}
	return fmt.Sprintf("supervisor refused a change to %q: %s.", short(e.Path), reason)
}
