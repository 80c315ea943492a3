// Package rules says what a unit may put in a git directory, by name and by
// content, and which further files a repository makes git trust.
//
// The rules keep one promise: no directory that git would take for a repository
// has a hook, a link, or a setting that runs a program, that a unit put there.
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
	Worktree = policy.Rule{Pattern: "another git worktree", Origin: builtIn}
)

// Rest is the origin of the read-only mount of a repository that the workspace is only a part of.
var Rest = policy.Origin{Source: "the rest of the repository"}

const (
	// VettedName holds configuration that has been judged, until it takes its place. No unit may touch it.
	VettedName = "config.vetted.lock"
	// CommonDir is all that a linked worktree's commondir file may say.
	CommonDir = "../..\n"
)

// Is compares a name with some of git's, which a file system may take in any case.
func Is(name string, gits ...string) bool {
	return slices.ContainsFunc(gits, func(git string) bool { return strings.EqualFold(name, git) })
}

// IsConfig recognises the files from which git reads a repository's settings.
func IsConfig(name string) bool { return Is(name, "config", "config.worktree") }

// IsConfigLock recognises a file that is about to be renamed onto the configuration.
func IsConfigLock(name string) bool {
	return Is(name, "config.lock", "config.worktree.lock", VettedName)
}

// IsSign says whether a name can help to make its directory a repository.
func IsSign(name string) bool { return Is(name, "HEAD", "objects", "refs", "worktrees") }

// IsSensitive says whether a name in a git directory decides what git runs.
func IsSensitive(name string) bool {
	return IsConfig(name) || IsConfigLock(name) || Is(name, "hooks", "commondir", "gitdir")
}

// IsGitName says whether a name could mean something to git, wherever it stands.
func IsGitName(name string) bool { return Is(name, ".git") || IsSign(name) || IsSensitive(name) }

// HoldsRefs says whether an entry of a git directory is one that refs are read from.
func HoldsRefs(name string) bool { return Is(name, "refs", "HEAD", "packed-refs", "reftable") }

// IsSample recognises the hooks that git installs and never runs.
func IsSample(hook string) bool {
	return strings.HasSuffix(hook, ".sample") && !strings.Contains(hook, "/")
}
