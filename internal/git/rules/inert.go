package rules

import (
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

// names lists settings by section; "*" is all of a section.
type names map[string]string

func (n names) has(section, name string) bool {
	return n[section] == "*" || slices.Contains(strings.Fields(n[section]), name)
}

// inert lists, with everyday, the settings that cannot make git run a program
// or read more configuration. It is an allow list because git, and tools built
// on it, keep gaining settings that name programs.
var inert = names{
	"commit": "gpgsign",
	"core": "repositoryformatversion bare logallrefupdates ignorecase precomposeunicode symlinks worktree " +
		"sharedrepository excludesfile trustctime",
	"extensions": "objectformat refstorage worktreeconfig relativeworktrees partialclone preciousobjects",
	"feature":    "experimental",
	"fetch":      "prunetags fsckobjects",
	"gc":         "pruneexpire reflogexpire reflogexpireunreachable",
	"index":      "skiphash",
	"receive":    "denycurrentbranch denydeletes denynonfastforwards fsckobjects",
	"remote":     "url pushurl fetch push mirror promisor partialclonefilter pushdefault",
	"status":     "showuntrackedfiles",
	"submodule":  "ignore",
	"tag":        "gpgsign",
	"user":       "signingkey",
}

// isInert says whether a setting is known to run nothing.
func isInert(s gitdir.Setting) bool {
	section, _, name := s.Parts()
	switch name {
	case "url", "pushurl", "remote", "pushremote", "pushdefault", "partialclone":
		// "helper::address" runs a transport helper, and "ext::" any command.
		if helper, _, found := strings.Cut(s.Value, "::"); found && !strings.Contains(helper, "[") || strings.HasPrefix(s.Value, "-") {
			return false
		}
	case "update":
		if strings.HasPrefix(s.Value, "!") {
			return false
		}
	}
	return everyday.has(section, name) || inert.has(section, name)
}
