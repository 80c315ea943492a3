package setup

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// maxLock bounds what is read of a lock file. A larger one is known by its size too.
const maxLock = 64 << 20

// lockName matches the ways in which package managers name the file that pins their versions.
var lockName = text.Regexp(`(^|/)(` +
	`[^/]+\.(lock|lockb|locked|lockfile|resolved|freeze)|` +
	`([^/]+[-._]|py)(lock|shrinkwrap)(\.[^/]+)?\.(json|ya?ml|toml|hcl)|` +
	`go(\.work)?\.sum|` +
	`([^/]+[-_])?(requirements|constraints)([-_./][^/]+)?\.txt)$`)

// lockWords spare most paths of a large index the expression.
var lockWords = []string{"lock", ".resolved", ".freeze", "shrinkwrap", ".sum", "requirements", "constraints"}

// packageDirs are where installers put packages beside a lock file, and delete what they do not expect.
var packageDirs = []string{"node_modules", ".venv", "venv", "vendor", "vendor/bundle"}

func isLock(name string) bool {
	return slices.ContainsFunc(lockWords, func(word string) bool { return strings.Contains(name, word) }) && lockName().MatchString(name)
}

// locks holds the digest of each lock file, and the commit of each submodule, by its path in the worktree.
type locks map[string]string

// storedLock is an entry of locks in a record, since a key in JSON cannot hold every path.
type storedLock struct {
	Path   safefs.Name `json:"path"`
	Digest string      `json:"digest"`
}

func (l locks) MarshalJSON() ([]byte, error) {
	list := []storedLock{}
	for _, path := range slices.Sorted(maps.Keys(l)) {
		list = append(list, storedLock{safefs.Name(path), l[path]})
	}
	return json.Marshal(list)
}

func (l *locks) UnmarshalJSON(data []byte) error {
	var list []storedLock
	err := json.Unmarshal(data, &list)
	*l = locks{}
	for _, entry := range list {
		(*l)[string(entry.Path)] = entry.Digest
	}
	return err
}

// digest stands for them all. Maps are printed in the order of their keys.
func (l locks) digest() string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", l))) }

func (l locks) differences(other locks) []string {
	both := slices.Concat(slices.Collect(maps.Keys(l)), slices.Collect(maps.Keys(other)))
	slices.Sort(both)
	return slices.DeleteFunc(slices.Compact(both), func(path string) bool { return l[path] == other[path] })
}

// survey is what a worktree has that bears on its setup.
type survey struct {
	locks     locks
	installed []string
}

// survey walks nothing: git's index names the lock files, but for those at the top.
func (w Worktree) survey(ctx context.Context) (survey, error) {
	top, err := os.Open(w.Path)
	if err != nil {
		return survey{}, err
	}
	defer top.Close()
	tracked, prefix, err := w.tracked()
	if err != nil {
		return survey{}, fmt.Errorf("cannot find the lock files in git's index: %w", err)
	}
	names, err := w.locksAtTop(top)
	if err != nil {
		return survey{}, err
	}
	s := survey{locks: locks{}}
	for _, entry := range tracked.Entries {
		switch name, inside := strings.CutPrefix(entry.Name, prefix); {
		case !inside:
		case entry.Mode() == index.Submodule:
			s.locks[name] = fmt.Sprintf("%x", entry.ID())
		case isLock(name):
			names = append(names, name)
		}
	}
	slices.Sort(names)
	projects := map[string]bool{".": true}
	for _, name := range slices.Compact(names) {
		if err := context.Cause(ctx); err != nil {
			return survey{}, err
		}
		if sum, readable := digest(top, name); readable {
			s.locks[name], projects[path.Dir(name)] = sum, true
		}
	}
	for _, project := range slices.Sorted(maps.Keys(projects)) {
		for _, name := range packageDirs {
			if dir := path.Join(project, name); holdsPackages(top, dir) && !tracked.HasBelow(prefix+dir) {
				s.installed = append(s.installed, dir)
			}
		}
	}
	return s, nil
}

// tracked returns git's index, and what the names of the worktree's files begin with in it.
func (w Worktree) tracked() (_ *index.File, prefix string, err error) {
	root, repo := gitdir.Enclosing(w.Path, w.User.Home)
	if root == "" {
		return index.Empty(sha256.Size), "", nil
	}
	if root != w.Path {
		prefix = strings.TrimPrefix(w.Path, root+"/") + "/"
	}
	tracked, err := index.Read(repo.Dir, repo.IDSize())
	return tracked, prefix, err
}

// locksAtTop finds those that are not committed yet, or in no repository. An ignored
// one may be a program's lock on something, which is new each time.
func (w Worktree) locksAtTop(top *os.File) ([]string, error) {
	names, err := top.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	host, err := safefs.OpenDir("/")
	if err != nil {
		return nil, err
	}
	defer host.Close()
	ignored := ignore.New(host, w.User)
	ignored.Roots = []string{w.Path}
	return slices.DeleteFunc(names, func(name string) bool { return !isLock(name) || ignored.Ignored(path.Join(w.Path, name)) }), nil
}

// openBelow follows links as far as they stay in the worktree, and does not wait for a FIFO.
func openBelow(top *os.File, name string, flags uint64) (*os.File, error) {
	how := unix.OpenHow{Flags: flags | unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY, Resolve: unix.RESOLVE_BENEATH}
	fd, err := safefs.Resolve(int(top.Fd()), name, how)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// digest takes a file that cannot be read for absent, as it is of no more use to the setup.
func digest(top *os.File, name string) (sum string, readable bool) {
	file, err := openBelow(top, name, 0)
	if err != nil {
		return "", false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	hash := sha256.New()
	fmt.Fprintln(hash, info.Size())
	_, err = io.Copy(hash, io.LimitReader(file, maxLock))
	return fmt.Sprintf("%x", hash.Sum(nil)), err == nil
}

// holdsPackages is true of a directory with something in it, and of a link to one elsewhere.
func holdsPackages(top *os.File, name string) bool {
	if info, err := safefs.Stat(int(top.Fd()), name); err != nil || info.Type == unix.DT_LNK {
		return err == nil
	}
	dir, err := openBelow(top, name, unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1) // It fails if there are none.
	return len(names) > 0
}
