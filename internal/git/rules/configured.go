package rules

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/shell"
	"agent-supervisor/policy"
)

// maxIncludes is git's own limit on nested includes.
const maxIncludes = 10

// Named is a path that a setting has git read or run.
type Named struct {
	Key, Path string
	Rule      policy.Rule
}

// Configured lists the paths that a repository's settings and the user's files bring in.
// The conditions of includes are taken to hold, since a unit can change branch.
func Configured(repo gitdir.Repo, workTree, home string, userFiles []string) (found []Named) {
	expand := func(dir, path string) string {
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			return home + "/" + rest
		}
		return gitdir.From(dir, path)
	}
	// Git runs its programs at the top of the work tree, or in the git directory of a bare repository.
	scope := shell.Scope{Dir: cmp.Or(workTree, repo.Dir), Vars: map[string]string{"HOME": home, "GIT_DIR": repo.Dir, "GIT_PREFIX": ""}}
	seen := map[string]bool{}
	var read func(file string, depth int)
	read = func(file string, depth int) {
		if depth > maxIncludes || seen[file] {
			return
		}
		seen[file] = true
		settings, _ := gitdir.ReadConfig(file) // git stops where we do
		for _, s := range settings {
			switch section, _, name := s.Parts(); {
			case s.Value == "":
			case name == "path" && (section == "include" || section == "includeif"):
				included := expand(file[:strings.LastIndexByte(file, '/')], s.Value)
				found = append(found, Named{s.Key, included, Include})
				if dir, err := filepath.EvalSymlinks(filepath.Dir(included)); err == nil {
					read(dir+"/"+filepath.Base(included), depth+1)
				}
			case s.Key == "core.hookspath":
				found = append(found, Named{s.Key, expand(scope.Dir, s.Value), Hooks})
			case s.Key == "init.templatedir":
				// Each new repository gets the hooks and the settings that are there.
				found = append(found, Named{s.Key, expand(scope.Dir, s.Value), Hooks})
			default:
				for _, script := range scripts(scope, s) {
					found = append(found, Named{s.Name(), script, Program})
				}
			}
		}
	}
	for _, file := range slices.Concat([]string{"/etc/gitconfig"}, userFiles, []string{repo.Common + "/config", repo.Dir + "/config.worktree"}) {
		read(file, 0)
	}
	return found
}
