package findings

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// plainHost keeps a unit from getting a wildcard, or more YAML, into the advice.
var plainHost = text.Regexp(`^([a-z0-9][a-z0-9._-]*|\[[0-9a-f:.]+\])(:[0-9]+)?$`)

// allowance is the change of policy that would let the event pass, or nothing
// if no single line would do so safely.
func allowance(e *audit.Event, workspace string) string {
	switch {
	case e.Kind == audit.WriteBlocked:
		return writeAllowance(e, workspace)
	case e.Rule != audit.RuleUnlisted:
		return ""
	case e.Kind == audit.SyscallBlocked:
		return fmt.Sprintf("seccomp: {allow: [%q]}", e.Syscall)
	case plainHost().MatchString(e.Host):
		return fmt.Sprintf("network: {allow: [%q]}", e.Host)
	}
	return ""
}

func writeAllowance(e *audit.Event, workspace string) string {
	rel, inside := strings.CutPrefix(e.Path, workspace+"/")
	switch {
	case unruled(e.Rule) || e.Origin == "" || e.Origin == policy.SettingsSource || policy.Origin{Source: e.Origin}.Managed():
		return ""
	case e.Origin == policy.DefaultSource && strings.Contains(e.Rule, "git "):
		// Lifting git's protection would let the unit run code on the host.
		if !inside {
			return ""
		}
		return fmt.Sprintf("expect: [%q]  # still refused, but no finding", glob.Literal(rel))
	case strings.HasPrefix(e.Origin, "--"):
		return fmt.Sprintf("remove or narrow %s %q", e.Origin, e.Rule)
	case strings.HasSuffix(e.Origin, held.Origin):
		return "supervisor trust  # accepts that the rule is gone"
	case isAgentsFile(e.Origin) && !path.IsAbs(e.Rule):
		return fmt.Sprintf("unprotect: [%q]", e.Rule)
	case e.Origin != policy.DefaultSource:
		return fmt.Sprintf("remove or narrow %q at %s", e.Rule, e.Origin)
	case !policy.Liftable(e.Rule):
		// The workload file, whose protection cannot be lifted.
		return ""
	}
	return fmt.Sprintf("unprotect: [%q]", e.Rule)
}

// isAgentsFile says whether an origin is a line of a project's settings for an agent.
func isAgentsFile(origin string) bool {
	file := origin[:max(0, strings.LastIndex(origin, ":"))]
	return slices.ContainsFunc(agents.SourceNames(), func(name string) bool { return glob.Matches("**/"+name, file) })
}
