// Package gitdir finds git directories and reads their configuration without
// running git, since a repository can make git run anything.
package gitdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// maxFile bounds a pointer or configuration file.
const maxFile = 8 << 20

// Repo is where git keeps the data of one work tree. Both paths are absolute,
// with links resolved, and differ only for a linked worktree.
type Repo struct {
	Dir    string // HEAD and the index
	Common string // objects, refs, hooks and config
}

// Find follows workTree/.git, be it a directory, a link or a pointer file. It
// does not look in parent directories. Without a repository the error is
// fs.ErrNotExist. A pointer can lead anywhere: see Owns.
func Find(workTree string) (Repo, error) {
	dir := workTree + "/.git"
	info, err := os.Stat(dir)
	if err != nil {
		return Repo{}, err
	}
	if !info.IsDir() {
		if dir, err = Pointer(dir); err != nil {
			return Repo{}, err
		}
	}
	return At(dir)
}

// At describes the git directory dir.
func At(dir string) (Repo, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return Repo{}, err
	}
	common, err := Pointer(dir + "/commondir")
	if os.IsNotExist(err) {
		return Repo{Dir: dir, Common: dir}, nil
	}
	if err == nil {
		common, err = filepath.EvalSymlinks(common)
	}
	return Repo{Dir: dir, Common: common}, err
}

// Pointer returns the path that a .git, commondir or gitdir file names. It is
// absolute but not clean, because ".." may follow a link.
func Pointer(file string) (string, error) {
	content, err := ReadFile(file)
	if err != nil {
		return "", err
	}
	path, _, _ := strings.Cut(strings.TrimRight(string(content), "\r\n"), "\x00")
	if filepath.Base(file) == ".git" {
		var ok bool
		if path, ok = strings.CutPrefix(path, "gitdir: "); !ok {
			return "", fmt.Errorf("%s is not a git pointer file", file)
		}
	}
	return From(filepath.Dir(file), path), nil
}

// From makes path absolute, starting at dir, without cleaning it.
func From(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// WorkTree returns the work tree that the git directory itself names, as those
// of linked worktrees and submodules do, or "".
func (r Repo) WorkTree() string {
	var path string
	if r.Dir != r.Common {
		if pointer, err := Pointer(r.Dir + "/gitdir"); err == nil {
			path = strings.TrimSuffix(pointer, "/.git")
		}
	} else {
		settings, _ := ReadConfig(r.Dir + "/config") // a broken file names nothing
		for _, s := range settings {
			if s.Key == "core.worktree" {
				path = From(r.Dir, s.Value)
			}
		}
	}
	if path == "" {
		return ""
	}
	path, _ = filepath.EvalSymlinks(path)
	return path
}

// Owns says whether the repository acknowledges workTree as its own. Anyone can
// write a pointer to a repository; only its owner can make it point back.
func (r Repo) Owns(workTree string) bool {
	if r.Dir != r.Common && filepath.Dir(r.Dir) != r.Common+"/worktrees" {
		return false
	}
	return r.Dir == workTree+"/.git" || r.WorkTree() == workTree
}

// Alternates lists the directories that the repository borrows objects from, as deep as git looks.
func (r Repo) Alternates() (dirs []string) {
	const maxDepth, maxAlternates = 5, 64
	var borrow func(objects string, depth int)
	borrow = func(objects string, depth int) {
		list, _ := ReadFile(objects + "/info/alternates") // most have none
		for line := range strings.Lines(string(list)) {
			line = strings.TrimSpace(line)
			if line == "" || line[0] == '#' || depth > maxDepth || len(dirs) == maxAlternates {
				continue
			}
			if dir, err := filepath.EvalSymlinks(From(objects, line)); err == nil {
				dirs = append(dirs, dir)
				borrow(dir, depth+1)
			}
		}
	}
	borrow(r.Common+"/objects", 0)
	return dirs
}

// ReadFile reads a small regular file, and does not hang on a FIFO.
func ReadFile(path string) ([]byte, error) { return safefs.ReadFile(path, maxFile) }

// Modules lists the git directories of submodules, whose names may hold slashes.
func Modules(dir string) []string {
	var found []string
	// What cannot be read here cannot be read by the host's git either.
	_, _ = safefs.Walk(dir+"/modules", func(fd int, dir string, entry safefs.Entry) bool {
		if entry.Type != unix.DT_DIR {
			return false
		}
		_, err := safefs.Stat(fd, entry.Name+"/HEAD")
		if err == nil {
			found = append(found, safefs.Join(dir, entry.Name))
		}
		return err != nil
	})
	return found
}

// Linked lists the git directories of linked worktrees.
func Linked(dir string) []string {
	entries, _ := safefs.List(dir + "/worktrees") // most repositories have none
	var found []string
	for _, entry := range entries {
		found = append(found, dir+"/worktrees/"+entry.Name)
	}
	return found
}

// WorkTrees returns the work trees of a common directory, each by the path of its HEAD from there.
func WorkTrees(common string) map[string]string {
	trees := map[string]string{}
	if filepath.Base(common) == ".git" {
		trees["HEAD"] = filepath.Dir(common)
	}
	for _, dir := range Linked(common) {
		if workTree := (Repo{Dir: dir, Common: common}).WorkTree(); workTree != "" {
			trees["worktrees/"+filepath.Base(dir)+"/HEAD"] = workTree
		}
	}
	return trees
}
