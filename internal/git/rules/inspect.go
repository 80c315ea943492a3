package rules

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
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
				// Hooks run in the work tree, or in the git directory of a bare repository.
				found = append(found, Named{s.Key, expand(cmp.Or(workTree, repo.Dir), s.Value), Hooks})
			case s.Key == "core.fsmonitor" && strings.Contains(s.Value, "/") && workTree != "":
				found = append(found, Named{s.Key, expand(workTree, s.Value), Hooks})
			}
		}
	}
	for _, file := range slices.Concat([]string{"/etc/gitconfig"}, userFiles, []string{repo.Common + "/config", repo.Dir + "/config.worktree"}) {
		read(file, 0)
	}
	return found
}

// Links lists what a git directory holds besides directories and regular files with
// one name. It leaves out the git directories and work trees inside.
func Links(dir string) (found []string) {
	// What cannot be read here cannot be written by the host's git either.
	_, _ = safefs.Walk(dir, func(fd int, parent string, entry safefs.Entry) bool {
		path := safefs.Join(parent, entry.Name)
		rel, _ := safefs.Rel(dir, path)
		switch entry.Type {
		case unix.DT_DIR:
			isInner := (safefs.Within("modules", rel) || safefs.Within("worktrees", rel)) && exists(path+"/HEAD")
			return !isInner && (!MayBeWorkTree(dir, rel) || !exists(path+"/.git"))
		case unix.DT_REG:
			if IsStore(rel) {
				return false
			}
			if info, _ := safefs.StatEntry(fd, entry.Name); info.Links <= 1 {
				return false
			}
		}
		found = append(found, path)
		return false
	})
	return found
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Git writes many of its files in place, such as FETCH_HEAD and the logs. Through
// a link there, the user's next git command would overwrite some other file.

// IsStore says whether a path of a git directory lies among the objects of git
// or Git LFS. Those are never written in place, and local clones share them by hard links.
func IsStore(rel string) bool {
	top, _, below := strings.Cut(strings.ToLower(rel), "/")
	return below && (top == "objects" || top == "lfs")
}

// probeName is also in a submodule's git directory, which is not yet whole by then.
var probeName = regexp.MustCompile(`^((worktrees/[^/]+/)?modules/.+/)?t[0-9A-Za-z]{6}$`)

// IsProbe recognises the link with which "git init" finds out whether links
// work. If that failed, git would check out every link as a plain file.
func IsProbe(rel, target string) bool { return target == "testing" && probeName.MatchString(rel) }

// ownDirs are the directories that git and Git LFS keep in a git directory.
var ownDirs = []string{
	"branches", "common", "hooks", "info", "lfs", "logs", "lost-found", "modules", "notes_merge_worktree", "objects",
	"rebase-apply", "rebase-merge", "refs", "reftable", "remotes", "rr-cache", "sequencer", "svn", "worktrees",
}

// MayBeWorkTree says whether a path of a git directory is one where people keep
// work trees, which they do inside bare repositories.
func MayBeWorkTree(dir, rel string) bool {
	top, _, _ := strings.Cut(strings.ToLower(rel), "/")
	return !slices.Contains(strings.Split(strings.ToLower(dir), "/"), ".git") && !slices.Contains(ownDirs, top)
}
