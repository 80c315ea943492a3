// Package rules names the rules that protect git directories.
package rules

import "agent-supervisor/policy"

// Origin is that of every rule here.
var Origin = policy.Origin{Source: policy.DefaultSource}

// The rules.
var (
	Hooks    = policy.Rule{Pattern: "git hooks", Origin: Origin}
	Config   = policy.Rule{Pattern: "git config", Origin: Origin}
	Include  = policy.Rule{Pattern: "git config include", Origin: Origin}
	Pointer  = policy.Rule{Pattern: "git pointer file", Origin: Origin}
	Link     = policy.Rule{Pattern: "link in a git directory", Origin: Origin}
	Worktree = policy.Rule{Pattern: "another git worktree", Origin: Origin}
)
