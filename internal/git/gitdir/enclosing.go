package gitdir

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"os"
	"path/filepath"
	"syscall"

	"agent-supervisor/internal/safefs"
)

// Enclosing finds the work tree that a directory belongs to, as git would when
// run there. It passes over a repository that holds the home directory, which
// is one of dotfiles, and one that tracks nothing in the directory. Like git it
// refuses another user's. root is empty if there is none.
func Enclosing(dir, home string) (root string, repo Repo) {
	if repo, err := Find(dir); err == nil {
		return dir, repo
	}
	root, repo = Above(dir, home)
	if rel, _ := safefs.Rel(root, dir); root == "" || !repo.tracks(rel+"/") {
		return "", Repo{}
	}
	return root, repo
}

// Above is Enclosing for the directories above dir, whatever they track.
func Above(dir, home string) (root string, repo Repo) {
	home = resolved(home)
	for root = filepath.Dir(dir); root != "/" && !safefs.Within(root, home); root = filepath.Dir(root) {
		if repo, err := Find(root); err == nil {
			if owner(root+"/.git") != owner(dir) || !repo.Owns(root) || !exists(repo.Dir+"/HEAD") || safefs.Within(repo.Common, dir) {
				break
			}
			return root, repo
		}
	}
	return "", Repo{}
}

// tracks says whether the index has a path with a prefix.
func (r Repo) tracks(prefix string) bool {
	shared, _ := filepath.Glob(r.Dir + "/sharedindex.*") // These hold most of a split index.
	for _, file := range append([]string{r.Dir + "/index"}, shared...) {
		index, _ := safefs.ReadFile(file, MaxIndex) // A new repository has none.
		for entry, err := range IndexEntries(index, r.IDSize()) {
			if err == nil && bytes.HasPrefix(entry.Name, []byte(prefix)) {
				return true
			}
		}
	}
	return false
}

// IDSize is the number of bytes in the repository's object IDs.
func (r Repo) IDSize() int {
	settings, _ := ReadConfig(r.Common + "/config") // git cannot use a broken one either
	if Settings(settings).Get("extensions.objectformat") == "sha256" {
		return sha256.Size
	}
	return sha1.Size
}

func owner(path string) int64 {
	info, err := os.Lstat(path)
	if err != nil {
		return -1
	}
	return int64(info.Sys().(*syscall.Stat_t).Uid)
}
