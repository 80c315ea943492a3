// Package rules says what a unit may put in a git directory, by name and by
// content, and which further files a repository makes git trust.
//
// The table in layout.go gives each name its judge. Together they keep one promise: after
// a unit, the user's git runs nothing that the unit chose, writes nothing outside the work
// tree, changes no guarded file, and fetches and pushes where it did before.
package rules

import (
	"slices"
	"strings"

	"agent-supervisor/policy"
)

var builtIn = policy.Origin{Source: policy.DefaultSource}

// The rules, as refusals name them.
var (
	Hooks    = policy.Rule{Pattern: "git hooks", Origin: builtIn}
	Config   = policy.Rule{Pattern: "git config", Origin: builtIn}
	Include  = policy.Rule{Pattern: "git config include", Origin: builtIn}
	Pointer  = policy.Rule{Pattern: "git pointer file", Origin: builtIn}
	Link     = policy.Rule{Pattern: "link in a git directory", Origin: builtIn}
	Layout   = policy.Rule{Pattern: "git's own file", Origin: builtIn}
	Objects  = policy.Rule{Pattern: "git objects", Origin: builtIn}
	Staging  = policy.Rule{Pattern: "git index", Origin: builtIn}
	Pending  = policy.Rule{Pattern: "pending git work", Origin: builtIn}
	Worktree = policy.Rule{Pattern: "another git worktree", Origin: builtIn}
)

// Rest is the origin of the read-only mount of a repository that the workspace is only a part of.
var Rest = policy.Origin{Source: "the rest of the repository"}

// CommonDir is all that a linked worktree's commondir file may say.
const CommonDir = "../..\n"

// Is compares a name with some of git's, which a file system may take in any case.
func Is(name string, gits ...string) bool {
	return slices.ContainsFunc(gits, func(git string) bool { return strings.EqualFold(name, git) })
}

// IsConfig recognises the files from which git reads a repository's settings.
func IsConfig(name string) bool { return Is(name, "config", "config.worktree") }

// IsSign says whether a name can help to make its directory a repository.
func IsSign(name string) bool { return Is(name, "HEAD", "objects", "refs", "worktrees") }

// IsSensitive says whether a name in a git directory decides what git runs.
func IsSensitive(name string) bool {
	return IsConfig(name) || Is(name, "config.lock", "config.worktree.lock", "hooks", "commondir", "gitdir")
}

// HoldsRefs says whether an entry of a git directory is one that refs are read from.
func HoldsRefs(name string) bool { return Is(name, "refs", "HEAD", "packed-refs", "reftable") }

// IsSample recognises the hooks that git installs and never runs.
func IsSample(hook string) bool {
	return strings.HasSuffix(hook, ".sample") && !strings.Contains(hook, "/")
}
