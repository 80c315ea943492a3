package rulewatch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// A source is a file that rules come from, in this run or in another.

// sourceNames are the patterns, from a project's top, of the files that are watched in any directory.
var sourceNames = sync.OnceValue(func() []string {
	return slices.Concat(held.WorkloadNames, agents.SourceNames(), []string{dotenvName})
})

var literalNames = sync.OnceValue(func() []string {
	return slices.DeleteFunc(slices.Clone(sourceNames()), func(name string) bool { return strings.Contains(name, "*") })
})

// namesByStart files each pattern under its first name, which has no wildcard.
var namesByStart = sync.OnceValue(func() map[string][]string {
	byStart := map[string][]string{}
	for _, name := range sourceNames() {
		start, _, _ := strings.Cut(name, "/")
		byStart[start] = append(byStart[start], name)
	}
	return byStart
})

// hasSourceName is asked of every change, so it allocates nothing.
func hasSourceName(path string) bool {
	for rest := path; rest != ""; {
		start, below, _ := strings.Cut(rest, "/")
		for _, name := range namesByStart()[start] {
			if ok, _ := filepath.Match(name, rest); ok {
				return true
			}
		}
		rest = below
	}
	return false
}

// Sources lists the sources of any run in a directory, whether or not they exist, but for what those import.
func Sources(dir string, c policy.Caller) []string {
	lookupEnv := func(name string) (string, bool) {
		if c.LookupEnv == nil {
			return "", false
		}
		return c.LookupEnv(name)
	}

	paths := agents.UserSources(agents.Host{FS: os.DirFS("/"), Workspace: dir, Home: c.Home, LookupEnv: lookupEnv})
	for _, name := range literalNames() {
		if name != dotenvName {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// sources are those of the unit's workspace, and the files that some run has named.
func (w *Watch) sources() []string {
	paths := slices.Concat(Sources(w.policy.Workspace, w.caller), w.store.Named(), []string{w.policy.File})
	for _, rule := range slices.Concat(w.policy.Protect, w.policy.Hide) {
		if rule.Origin.Line > 0 {
			paths = append(paths, rule.Origin.Source)
		}
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(paths))), func(path string) bool { return !filepath.IsAbs(path) })
}

// waysTo maps each file, link and directory that decides what a path holds to that path.
func waysTo(paths []string) map[string][]string {
	ways := map[string][]string{}
	for _, path := range paths {
		way := safefs.Trace(path)
		for _, link := range way.Links {
			ways[link.Path] = append(ways[link.Path], path)
		}
		for step := way.Path; step != "/"; step = filepath.Dir(step) {
			ways[step] = append(ways[step], path)
		}
	}
	return ways
}
