package gitdir

import (
	"slices"
	"strings"
)

// inert lists, by section, the names of the settings that cannot make git run
// a program or read more configuration; "*" is all of them. It is an allow list
// because git, and tools built on it, keep gaining settings that name programs.
var inert = map[string]string{
	"advice":    "*",
	"author":    "name email",
	"branch":    "remote merge rebase pushremote description autosetupmerge autosetuprebase sort vscode-merge-base",
	"checkout":  "defaultremote guess workers",
	"color":     "*",
	"commit":    "gpgsign verbose cleanup status",
	"committer": "name email",
	"core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks worktree " +
		"autocrlf eol safecrlf quotepath sparsecheckout sparsecheckoutcone sharedrepository compression abbrev " +
		"longpaths untrackedcache commitgraph multipackindex preloadindex whitespace excludesfile trustctime",
	"diff":        "algorithm renames renamelimit context noprefix mnemonicprefix colormoved",
	"extensions":  "objectformat refstorage worktreeconfig relativeworktrees partialclone preciousobjects",
	"feature":     "manyfiles experimental",
	"fetch":       "prune prunetags parallel fsckobjects writecommitgraph",
	"gc":          "auto autodetach autopacklimit pruneexpire reflogexpire reflogexpireunreachable",
	"http":        "postbuffer version lowspeedlimit lowspeedtime",
	"index":       "sparse version threads skiphash",
	"init":        "defaultbranch",
	"lfs":         "repositoryformatversion access locksverify",
	"log":         "date decorate follow",
	"maintenance": "auto autodetach",
	"merge":       "ff conflictstyle renames renamelimit log",
	"pack":        "threads window depth compression windowmemory",
	"pull":        "rebase ff",
	"push":        "default autosetupremote followtags",
	"rebase":      "autosquash autostash updaterefs",
	"receive":     "denycurrentbranch denydeletes denynonfastforwards fsckobjects",
	"remote":      "url pushurl fetch push mirror tagopt prune promisor partialclonefilter pushdefault gh-resolved",
	"rerere":      "enabled autoupdate",
	"safe":        "directory",
	"status":      "showuntrackedfiles short branch",
	"submodule":   "url active branch ignore shallow recurse update",
	"tag":         "gpgsign sort",
	"user":        "name email signingkey useconfigonly",
}

// Inert says whether the setting is known to run nothing.
func (s Setting) Inert() bool {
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
	return inert[section] == "*" || slices.Contains(strings.Fields(inert[section]), name)
}
