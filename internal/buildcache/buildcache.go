// Package buildcache keeps the download and build caches of each repository in
// the state directory. Units write them, so nothing here trusts their content.
package buildcache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const (
	version    = 1
	recordName = "cache.json"
)

// Cache is the caches of one repository, with a directory for each tool.
type Cache struct {
	V int `json:"v"`
	// Repository is the git directory that its worktrees share, or else the workspace.
	Repository string `json:"repository"`
	// Staged units have a cache of their own, or they could change a build without review.
	Staged bool `json:"staged"`
	// Measured says when the size was last checked, and Cost how long that took.
	Measured time.Time     `json:"measured"`
	Cost     time.Duration `json:"cost_ns"`

	dir string
}

// For names the cache of a workspace. It writes nothing.
func For(dir state.Dir, workspace, home string, staged bool) (Cache, error) {
	c := Cache{V: version, Repository: repositoryOf(workspace, home), Staged: staged}
	key, err := c.key()
	c.dir = dir.Path("caches", key)
	return c, err
}

// repositoryOf believes a .git file only if the repository acknowledges it, since a clone can point anywhere.
func repositoryOf(workspace, home string) string {
	if root, repo := gitdir.Enclosing(workspace, home); root != "" && repo.Owns(root) {
		return repo.Common
	}
	return workspace
}

// key tells the repository from another that is later cloned to the same path.
func (c Cache) key() (string, error) {
	info, err := safefs.Stat(unix.AT_FDCWD, c.Repository)
	name := fmt.Appendln(nil, c.Repository, info.Inode, info.Born/1e9, info.Born%1e9, c.Staged)
	return fmt.Sprintf("%.12x", sha256.Sum256(name)), err
}

// Path is the directory of one tool.
func (c Cache) Path(tool string) string { return filepath.Join(c.dir, "tools", tool) }

func (c Cache) save() error { return state.SaveQuickly(filepath.Join(c.dir, recordName), c) }

func load(dir string) (Cache, error) {
	c := Cache{dir: dir}
	err := state.Load(filepath.Join(dir, recordName), &c, &c.V, version)
	return c, err
}

// Use is one unit's hold on a cache. Any number of units may have one at once.
type Use struct {
	Cache
	began time.Time
	hold  *os.File
	slots []*os.File
}

// Open creates the cache if need be, and keeps it from being deleted.
func (c Cache) Open(ctx context.Context) (*Use, error) {
	u := &Use{Cache: c, began: time.Now()}
	// A prune may delete the directory while this waits for it.
	for range 3 {
		err := os.MkdirAll(c.dir, 0o700)
		if err == nil {
			u.hold, err = safefs.WaitLock(ctx, c.dir, safefs.Shared)
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if _, err = load(c.dir); err != nil && !errors.Is(err, state.ErrVersion) {
			err = c.save()
		}
		if err != nil {
			u.hold.Close()
			return nil, err
		}
		return u, nil
	}
	return nil, fmt.Errorf("%s is being deleted; try again", c.dir)
}

// Alone returns a directory of the tool that no other running unit has.
func (u *Use) Alone(tool string) (string, error) {
	for n := 1; ; n++ {
		name := tool + "-" + strconv.Itoa(n)
		// The lock is on a directory out of the unit's reach.
		lock := filepath.Join(u.dir, "locks", name)
		if err := os.MkdirAll(lock, 0o700); err != nil {
			return "", err
		}
		slot, err := safefs.TryLock(lock, safefs.Exclusive)
		if errors.Is(err, safefs.ErrBusy) {
			continue
		}
		if err != nil {
			return "", err
		}
		u.slots = append(u.slots, slot)
		return u.Path(name), nil
	}
}

// Close ends the use. The last unit to leave deletes the files that match the
// patterns in transient, and then brings the cache within the limit.
func (u *Use) Close(limit int64, transient []string) error {
	for _, slot := range u.slots {
		slot.Close()
	}
	u.hold.Close()
	alone, err := safefs.TryLock(u.dir, safefs.Exclusive)
	if errors.Is(err, safefs.ErrBusy) || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer alone.Close()
	for _, pattern := range transient {
		paths, _ := fs.Glob(os.DirFS(u.Path("")), pattern)
		for _, path := range paths {
			if err := state.Remove(u.Path(path)); err != nil {
				return err
			}
		}
	}
	// Measuring may add a tenth to a unit's time, or else happens once in a while.
	if last, err := load(u.dir); err == nil && time.Since(u.began) < 10*last.Cost && time.Since(last.Measured) < 10*time.Minute {
		return nil
	}
	return u.trim(limit)
}
