package rules

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

// everyday lists the inert settings that a unit may also change in a repository
// of the host. Left out are those that would make the host's git sign less,
// ignore less, keep less, or work on other files than before.
var everyday = names{
	"advice":    "*",
	"author":    "name email",
	"branch":    "remote merge rebase pushremote description autosetupmerge autosetuprebase sort vscode-merge-base gh-merge-base",
	"checkout":  "defaultremote guess workers",
	"color":     "*",
	"commit":    "verbose cleanup status",
	"committer": "name email",
	"core": "filemode autocrlf eol safecrlf quotepath sparsecheckout sparsecheckoutcone compression abbrev " +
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
	"push":        "default autosetupremote followtags",
	"rebase":      "autosquash autostash updaterefs",
	"remote":      "tagopt prune gh-resolved",
	"rerere":      "enabled autoupdate",
	"safe":        "directory",
	"status":      "short branch",
	"submodule":   "url active branch shallow recurse update",
	"tag":         "sort",
	"user":        "name email useconfigonly",
}

// switches may be turned on where they are unset, but not changed or removed.
// They are what "git lfs install --local" and "git sparse-checkout" write.
var switches = []gitdir.Setting{
	{Key: "filter.lfs.clean", Value: "git-lfs clean -- %f"},
	{Key: "filter.lfs.smudge", Value: "git-lfs smudge -- %f"},
	{Key: "filter.lfs.smudge", Value: "git-lfs smudge --skip -- %f"},
	{Key: "filter.lfs.process", Value: "git-lfs filter-process"},
	{Key: "filter.lfs.process", Value: "git-lfs filter-process --skip"},
	{Key: "filter.lfs.required", Value: "true"},
	{Key: "extensions.worktreeconfig", Value: "true"},
}

// plainRemote keeps out a remote that is named like a URL or a path, which git
// would use in place of that URL or path.
var plainRemote = regexp.MustCompile(`^\.\w[\w.@+-]*$`)

// CheckConfig returns nil if a unit may replace the configuration before by
// after. Otherwise the error names the keys in the way, and never a value or a
// subsection, since those can hold passwords. own says that the unit created
// the repository.
func CheckConfig(before, after []byte, own bool) error {
	return new(ConfigFile).Check(before, after, own)
}

// ConfigFile checks one unit's successive changes to one file. It remembers
// the remotes that the unit added, and lets it change and remove those too.
// It is not safe for concurrent use.
type ConfigFile struct {
	added map[string][]gitdir.Setting // by subsection, the addresses as the unit left them
}

// Check is like CheckConfig.
func (f *ConfigFile) Check(before, after []byte, own bool) error {
	if bytes.Equal(before, after) {
		return nil
	}
	old, err := gitdir.ParseConfig(string(before))
	if err != nil {
		return errors.New("the present file is not valid git configuration")
	}
	next, err := gitdir.ParseConfig(string(after))
	if err != nil {
		return fmt.Errorf("the new file is %w", err)
	}
	c := configChange{own: own, was: map[string]bool{}, addresses: addresses(old), added: f.added}
	for _, s := range old {
		c.was[s.Key] = true
		c.includes = c.includes || s.IsInclude()
	}
	// What is not free must stay, in its order: git takes the last value of a key.
	if keys := differing(c.fixed(old), c.fixed(next)); len(keys) > 0 {
		return fmt.Errorf("a unit may not change %s", strings.Join(keys, ", "))
	}
	f.added = addresses(next)
	for sub := range f.added {
		if !c.unitsRemote(sub) {
			delete(f.added, sub)
		}
	}
	return nil
}

// addresses groups the URLs of the remotes by subsection.
func addresses(settings []gitdir.Setting) map[string][]gitdir.Setting {
	found := map[string][]gitdir.Setting{}
	for _, s := range settings {
		if section, sub, name := s.Parts(); section == "remote" && (name == "url" || name == "pushurl") {
			found[sub] = append(found[sub], s)
		}
	}
	return found
}

// configChange is what is known of the file before a change.
type configChange struct {
	own, includes    bool
	was              map[string]bool
	addresses, added map[string][]gitdir.Setting
}

func (c configChange) fixed(settings []gitdir.Setting) []gitdir.Setting {
	return slices.DeleteFunc(slices.Clone(settings), c.free)
}

// free says whether the unit may add and remove the setting.
func (c configChange) free(s gitdir.Setting) bool {
	section, sub, name := s.Parts()
	switch {
	case slices.Contains(switches, s) && (c.own || !c.was[s.Key]):
		return true
	case !isInert(s):
		return false
	case c.own:
		return true
	case section == "remote" && (name == "url" || name == "pushurl"):
		return c.unitsRemote(sub)
	case section == "remote" && name == "fetch" && sub != "":
		// Any other destination would let the host's next fetch overwrite its branches.
		_, destination, _ := strings.Cut(s.Value, ":")
		return strings.HasPrefix(destination, "refs/remotes/"+sub[1:]+"/")
	}
	return everyday.has(section, name)
}

// unitsRemote says whether a remote is new, or still as the unit added it. The
// host's cannot be removed either, or the next step could add it anew. An
// included file may define any remote, so then none counts as new.
func (c configChange) unitsRemote(sub string) bool {
	return plainRemote.MatchString(sub) && !c.includes && slices.Equal(c.addresses[sub], c.added[sub])
}

// differing names the keys that are added or removed, or else those that moved.
func differing(a, b []gitdir.Setting) []string {
	count := map[gitdir.Setting]int{}
	for _, s := range a {
		count[s]++
	}
	for _, s := range b {
		count[s]--
	}
	var keys []string
	for s, n := range count {
		if n != 0 {
			keys = append(keys, s.Name())
		}
	}
	if len(keys) == 0 {
		for i := range a {
			if a[i] != b[i] {
				keys = append(keys, a[i].Name())
			}
		}
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	if len(keys) > maxNamed {
		keys = append(keys[:maxNamed], "others")
	}
	return keys
}

// maxNamed keeps an error about a long file short.
const maxNamed = 10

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
