// Package precommit shows a unit the hooks that pre-commit has installed on the host for its repository.
//
// pre-commit clones each hook into a store, builds an environment there, and finds it again through a
// database of absolute paths. The unit gets a copy of that database, and this repository's clones to read.
// The rest of the store stays outside: it holds the unstaged changes of all the user's repositories.
package precommit

import (
	"bytes"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/goccy/go-yaml"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const (
	configName = ".pre-commit-config.yaml"
	// usualStore is a workload's to mount. The copy lies elsewhere, since a unit's ~/.cache may outlast it.
	usualStore, unitStore = policy.UnitHome + "/.cache/pre-commit", policy.UnitHome + "/.pre-commit"
	// A hook that the repository itself holds is stored under these.
	localRepo, localRevision = "local", "1"

	maxConfig, maxDatabase, maxSources = 256 << 10, 8 << 20, 100
)

// source is one entry of a configuration's repos.
type source struct{ Repo, Rev string }

// Plan returns nothing for a workspace that does not use pre-commit.
func Plan(site kit.Site) (k kit.Kit) {
	if site.Policy.Image != policy.HostImage {
		return k // The environments lead to the host's interpreters.
	}
	config, err := safefs.ReadFile(filepath.Join(site.Policy.Workspace, configName), maxConfig)
	if err != nil || kit.Covered(site.Policy.Mounts, usualStore) {
		return k
	}
	store, trusted := site.Resolve(site.Place("PRE_COMMIT_HOME", "$XDG_CACHE_HOME/pre-commit"))
	if !trusted {
		return k
	}
	database, err := safefs.ReadFile(filepath.Join(store, "db.db"), maxDatabase)
	if err != nil {
		return k
	}
	var parsed struct{ Repos []source }
	if yaml.Unmarshal(text.Decode(config), &parsed) != nil {
		return k // pre-commit will say what is wrong with it.
	}
	clones := clonesOf(parsed.Repos, store, database)
	if len(clones) > 0 && len(credential.InURLs(string(database))) > 0 {
		k.Differ("pre-commit's hooks", "pre-commit must fetch its hooks again, since an address in %s/db.db holds a login", store)
		return k
	}
	for _, clone := range clones {
		if resolved, _ := site.Resolve(clone); resolved == clone {
			k.Mounts = append(k.Mounts, policy.Mount{Source: clone, Target: clone, Origin: policy.Origin{Source: policy.ToolchainSource}})
		}
	}
	if len(k.Mounts) > 0 {
		k.Files = map[string][]byte{unitStore + "/db.db": database}
		k.Env = map[string]string{"PRE_COMMIT_HOME": unitStore}
	}
	return k
}

// clonesOf finds the directories that the database has for the sources. SQLite stores the texts of a row one after
// the other: the address with any added dependencies, the revision, and the directory.
func clonesOf(sources []source, store string, database []byte) (clones []string) {
	for _, s := range sources[:min(len(sources), maxSources)] {
		if s.Repo == localRepo {
			s.Rev = localRevision
		}
		if s.Repo == "" || s.Rev == "" || !bytes.Contains(database, []byte(s.Repo)) {
			continue
		}
		row, err := regexp.Compile(regexp.QuoteMeta(s.Repo) + `(?::[ -~]*?)?` + regexp.QuoteMeta(s.Rev) + `(` + regexp.QuoteMeta(store) + `/repo\w{8})`)
		if err != nil {
			continue // It is not UTF-8.
		}
		for _, match := range row.FindAllSubmatch(database, -1) {
			clones = append(clones, string(match[1]))
		}
	}
	slices.Sort(clones)
	return slices.Compact(clones)
}
