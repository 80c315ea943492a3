package rules

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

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
var probeName = text.Regexp(`^((worktrees/[^/]+/)?modules/.+/)?t[0-9A-Za-z]{6}$`)

// IsProbe recognises the link with which "git init" finds out whether links
// work. If that failed, git would check out every link as a plain file.
func IsProbe(rel, target string) bool { return target == "testing" && probeName().MatchString(rel) }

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
