package gitdir

import (
	"os"
	"path/filepath"
	"syscall"

	"agent-supervisor/internal/tree"
)

// Enclosing finds the work tree that a directory belongs to, as git would when
// run there. It passes over a repository that holds the home directory, which
// is one of dotfiles, and like git it refuses another user's. root is empty if
// there is none.
func Enclosing(dir, home string) (root string, repo Repo) {
	if repo, err := Find(dir); err == nil {
		return dir, repo
	}
	home = resolved(home)
	for root = filepath.Dir(dir); root != "/" && !tree.Within(root, home); root = filepath.Dir(root) {
		if repo, err := Find(root); err == nil {
			if owner(root+"/.git") != owner(dir) || !repo.Owns(root) || !exists(repo.Dir+"/HEAD") || tree.Within(repo.Common, dir) {
				break
			}
			return root, repo
		}
	}
	return "", Repo{}
}

func owner(path string) int64 {
	info, err := os.Lstat(path)
	if err != nil {
		return -1
	}
	return int64(info.Sys().(*syscall.Stat_t).Uid)
}
