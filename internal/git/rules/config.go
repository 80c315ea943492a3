package rules

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

// ConfigFacts is what the rules need to know besides a configuration file's text.
type ConfigFacts struct {
	// Own says that the unit made the repository.
	Own bool
	// PerWorktree says that the file is a config.worktree of one of the host's repositories.
	PerWorktree bool
	// IsWorkTree says whether a value of core.worktree leads to the repository's own work tree.
	IsWorkTree func(value string) bool

	// The rest is only for a repository of the host.

	// Others holds the settings of the user's files, and of those that the repository's include.
	Others gitdir.Settings
	// HadBranch says whether a branch was there when the unit started.
	HadBranch func(name string) bool
	// Modules holds the settings in the .gitmodules of WorkTree.
	Modules  gitdir.Settings
	WorkTree string
}

// ConfigFile checks one unit's successive changes to one file, and remembers
// which of the settings are the unit's. It is not safe for concurrent use.
type ConfigFile struct {
	// added holds the settings that the unit has put there, and removed the host's routing that it has taken away.
	added   map[gitdir.Setting]bool
	removed gitdir.Settings
}

// Check returns nil if a unit may replace the configuration before by after. Otherwise the error
// names the keys in the way, and never a value or a subsection, since those can hold passwords.
func (f *ConfigFile) Check(before, after []byte, facts ConfigFacts) error {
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
	c := configChange{routes: f.routes(old, facts), added: f.added, old: setOf(old), next: setOf(next)}
	// What is not free must stay, in its order: git takes the last value of a key.
	if keys := differing(c.fixed(old), c.fixed(next)); len(keys) > 0 {
		return fmt.Errorf("a unit may not change %s", strings.Join(keys, ", "))
	}
	if facts.Own && mirrorsFromWorkTree(next) && !mirrorsFromWorkTree(old) {
		return errors.New("a unit may not change remote.mirror")
	}
	f.remember(old, c)
	return nil
}

// CheckNewConfig judges, on the host, the whole configuration of a git directory that a unit made.
func CheckNewConfig(dir string, config []byte) error {
	isWorkTree := func(value string) bool { return gitdir.IsWorkTree(dir, value) }
	return new(ConfigFile).Check(nil, config, ConfigFacts{Own: true, IsWorkTree: isWorkTree})
}

func (f *ConfigFile) remember(old []gitdir.Setting, c configChange) {
	wasHosts := setOf(f.removed)
	added := map[gitdir.Setting]bool{}
	for s := range c.next {
		if f.added[s] || !c.old[s] && !wasHosts[s] {
			added[s] = true
		}
	}
	f.removed = slices.DeleteFunc(f.removed, func(s gitdir.Setting) bool { return c.next[s] })
	for _, s := range old {
		if !c.next[s] && !f.added[s] && routing.has(s) {
			f.removed = append(f.removed, s)
		}
	}
	f.added = added
}

// mirrorsFromWorkTree is true where a plain "git push" would force and delete branches. "git clone --mirror" is bare.
func mirrorsFromWorkTree(settings gitdir.Settings) bool {
	isMirror := func(s gitdir.Setting) bool { return s.Name() == "remote.mirror" }
	return slices.ContainsFunc(settings, isMirror) && !gitdir.IsTrue(settings.Get("core.bare"))
}

func setOf(settings []gitdir.Setting) map[gitdir.Setting]bool {
	set := make(map[gitdir.Setting]bool, len(settings))
	for _, s := range settings {
		set[s] = true
	}
	return set
}

// configChange is one change while it is checked.
type configChange struct {
	routes
	added, old, next map[gitdir.Setting]bool
}

func (c configChange) fixed(settings []gitdir.Setting) []gitdir.Setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s gitdir.Setting) bool {
		return (!c.next[s] || c.mayAdd(s)) && (!c.old[s] || c.mayRemove(s))
	})
}

func (c configChange) mayAdd(s gitdir.Setting) bool {
	switch {
	case s.Key == "extensions.relativeworktrees" && !c.Own && !c.next[newFormat]:
		return false // Git would refuse the repository.
	case slices.Contains(switches, s):
		return c.Own || len(c.values[s.Key]) == 0
	case !isInert(s):
		return false
	case c.Own:
		return s.Key != "core.worktree" || c.IsWorkTree(s.Value)
	case routing.has(s):
		return !c.PerWorktree && c.mayRoute(s)
	}
	return isEveryday(s) || s == newFormat
}

func (c configChange) mayRemove(s gitdir.Setting) bool {
	switch {
	case c.added[s]:
		return true
	case c.Own:
		return isInert(s) || slices.Contains(switches, s)
	case routing.has(s):
		return !c.PerWorktree && c.mayUnroute(s)
	}
	return isEveryday(s) || s == oldFormat && c.next[newFormat]
}

// mayUnroute lets git delete and rename branches, and take a submodule out. The
// host's remotes cannot be removed, or the next step could add them anew.
func (c configChange) mayUnroute(s gitdir.Setting) bool {
	switch s.Name() {
	case "remote.url", "remote.pushurl", "remote.gh-resolved", "remote.glab-resolved", "remote.glab-resolved-base", "remote.glab-resolved-head",
		"checkout.defaultremote":
		return false
	case "remote.fetch":
		name := subsection(s)
		all := gitdir.Setting{Key: s.Key, Value: "+refs/heads/*:refs/remotes/" + name + "/*"}
		return c.next[all] && tracksNamesake(name, s.Value)
	}
	return true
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
