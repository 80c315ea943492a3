package rules

import (
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

// The tables list what is allowed, because git and the tools built on it keep gaining
// settings that name programs. A test holds them against git's own list of keys.

// names lists settings by section; "*" is all of a section.
type names map[string]string

func (n names) has(s gitdir.Setting) bool {
	section, _, name := s.Parts()
	return n[section] == "*" || slices.Contains(strings.Fields(n[section]), name)
}

// everyday settings may be changed in any repository. Left out are those that would make
// the host's git sign less, ignore less, keep less, send more, or work on other files than before.
var everyday = names{
	"advice":    "*",
	"author":    "name email",
	"branch":    "rebase description autosetupmerge autosetuprebase sort vscode-merge-base gh-merge-base",
	"checkout":  "guess workers",
	"color":     "*",
	"commit":    "verbose cleanup status",
	"committer": "name email",
	"core": "filemode safecrlf quotepath sparsecheckout sparsecheckoutcone compression abbrev " +
		"longpaths untrackedcache commitgraph multipackindex preloadindex whitespace",
	"diff":        "algorithm renames renamelimit context noprefix mnemonicprefix colormoved",
	"feature":     "manyfiles",
	"fetch":       "prune parallel writecommitgraph",
	"gc":          "auto autodetach autopacklimit",
	"http":        "postbuffer version lowspeedlimit lowspeedtime",
	"index":       "sparse version threads",
	"init":        "defaultbranch",
	"lfs":         "repositoryformatversion access locksverify",
	"log":         "date decorate follow",
	"maintenance": "auto autodetach",
	"merge":       "ff conflictstyle renames renamelimit log",
	"pack":        "threads window depth compression windowmemory",
	"pull":        "rebase ff",
	"push":        "autosetupremote",
	"rebase":      "autosquash autostash updaterefs",
	"remote":      "tagopt prune",
	"rerere":      "enabled autoupdate",
	"safe":        "directory", // Git ignores it in a repository.
	"status":      "short branch",
	"submodule":   "active update",
	"tag":         "sort",
	"user":        "name email useconfigonly",
	"worktree":    "userelativepaths guessremote",
}

// routing settings say where git fetches and pushes. In a repository of the host, see routes.
var routing = names{
	"branch":    "remote pushremote merge",
	"checkout":  "defaultremote",
	"remote":    "url pushurl fetch gh-resolved glab-resolved glab-resolved-base glab-resolved-head",
	"submodule": "url",
}

// ownOnly settings may be changed only in a repository that the unit made.
var ownOnly = names{
	"commit": "gpgsign",
	"core": "repositoryformatversion bare logallrefupdates ignorecase precomposeunicode symlinks worktree " +
		"sharedrepository excludesfile trustctime autocrlf eol",
	"extensions": "objectformat refstorage worktreeconfig relativeworktrees partialclone preciousobjects",
	"feature":    "experimental",
	"fetch":      "prunetags fsckobjects",
	"gc":         "pruneexpire reflogexpire reflogexpireunreachable",
	"index":      "skiphash",
	"push":       "followtags",
	"receive":    "denycurrentbranch denydeletes denynonfastforwards fsckobjects",
	"remote":     "mirror promisor partialclonefilter pushdefault skipfetchall",
	"status":     "showuntrackedfiles",
	"submodule":  "ignore branch recurse",
	"tag":        "gpgsign",
	"user":       "signingkey",
}

// switches may be turned on where they are unset, but not changed or removed. They are what
// "git lfs install --local", "git sparse-checkout" and "git worktree add --relative-paths" write.
var switches = []gitdir.Setting{
	{Key: "filter.lfs.clean", Value: "git-lfs clean -- %f"},
	{Key: "filter.lfs.smudge", Value: "git-lfs smudge -- %f"},
	{Key: "filter.lfs.smudge", Value: "git-lfs smudge --skip -- %f"},
	{Key: "filter.lfs.process", Value: "git-lfs filter-process"},
	{Key: "filter.lfs.process", Value: "git-lfs filter-process --skip"},
	{Key: "filter.lfs.required", Value: "true"},
	{Key: "extensions.worktreeconfig", Value: "true"},
	{Key: "extensions.relativeworktrees", Value: "true"},
}

// An extension needs the newer format.
var (
	oldFormat = gitdir.Setting{Key: "core.repositoryformatversion", Value: "0"}
	newFormat = gitdir.Setting{Key: "core.repositoryformatversion", Value: "1"}
)

// isInert says whether a setting is known to run nothing, and to have git write nowhere else.
func isInert(s gitdir.Setting) bool {
	if isAddress(s) {
		return needsNoHelper(s.Value)
	}
	switch s.Name() {
	case "submodule.update":
		return !strings.HasPrefix(s.Value, "!")
	case "extensions.refstorage":
		return s.Value == "files" || s.Value == "reftable" // A longer value names a directory.
	case "receive.denycurrentbranch":
		return !Is(s.Value, "updateInstead")
	case "core.excludesfile":
		return s.Value == "" || s.Value == "/dev/null"
	case "core.sharedrepository":
		mode, err := strconv.ParseInt(s.Value, 8, 64)
		return Is(s.Value, "umask", "group", "all", "world", "everybody", "true", "false", "2") || err == nil && mode&0o002 == 0
	}
	return everyday.has(s) || routing.has(s) || ownOnly.has(s)
}

// isEveryday also takes the line endings with which git checks a file out as it is stored.
func isEveryday(s gitdir.Setting) bool {
	switch s.Key {
	case "core.autocrlf":
		return Is(s.Value, "false", "input")
	case "core.eol":
		return Is(s.Value, "lf", "native")
	}
	return everyday.has(s) && isInert(s)
}

// isAddress says whether git takes the value for a URL or a path, unless it is the name of a remote.
func isAddress(s gitdir.Setting) bool {
	return slices.Contains([]string{
		"remote.url", "remote.pushurl", "remote.pushdefault", "branch.remote", "branch.pushremote", "submodule.url", "extensions.partialclone",
	}, s.Name())
}

// needsNoHelper says that git reaches an address by itself. "NAME::" and an
// unknown "NAME://" run the program git-remote-NAME, and "ext::" any command.
func needsNoHelper(address string) bool {
	scheme, rest, _ := strings.Cut(address, ":")
	switch {
	case strings.HasPrefix(address, "-"):
		return false
	case strings.ContainsAny(scheme, "/[@"):
		return true
	case strings.HasPrefix(rest, "//"):
		return slices.Contains([]string{"https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"}, scheme)
	}
	return !strings.HasPrefix(rest, ":")
}
