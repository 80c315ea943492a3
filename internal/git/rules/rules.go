// Package rules says what a unit may put in a git directory, by name and by
// content, and which further files a repository makes git trust.
//
// The rules keep one promise: no directory that git would take for a repository
// has a hook, a link, or a setting that runs a program, that a unit put there.
package rules

import "agent-supervisor/policy"

var builtIn = policy.Origin{Source: policy.DefaultSource}

// The rules, as refusals name them.
var (
	Hooks    = policy.Rule{Pattern: "git hooks", Origin: builtIn}
	Config   = policy.Rule{Pattern: "git config", Origin: builtIn}
	Include  = policy.Rule{Pattern: "git config include", Origin: builtIn}
	Pointer  = policy.Rule{Pattern: "git pointer file", Origin: builtIn}
	Link     = policy.Rule{Pattern: "link in a git directory", Origin: builtIn}
	Worktree = policy.Rule{Pattern: "another git worktree", Origin: builtIn}
)

// Rest is the origin of the read-only mount of a repository that the workspace is only a part of.
var Rest = policy.Origin{Source: "the rest of the repository"}
