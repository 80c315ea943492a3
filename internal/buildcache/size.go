package buildcache

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

type usage struct {
	tool  string
	bytes int64
	// closed says that a directory could not be read, and so may hide any amount.
	closed bool
}

func (c Cache) measure() (tools []usage, total int64) {
	entries, _ := os.ReadDir(c.Path(""))
	for _, entry := range entries {
		u := usage{tool: entry.Name()}
		closed, err := safefs.Walk(c.Path(u.tool), func(fd int, _ string, entry safefs.Entry) bool {
			var info unix.Stat_t
			if unix.Fstatat(fd, entry.Name, &info, unix.AT_SYMLINK_NOFOLLOW) == nil {
				u.bytes += info.Blocks * 512
			}
			return true
		})
		u.closed = err != nil || len(closed) > 0
		tools, total = append(tools, u), total+u.bytes
	}
	return tools, total
}

// trim empties the largest tools' directories until the rest fits. It never
// deletes part of one, which few tools would survive.
func (c Cache) trim(limit int64) error {
	c.Measured = time.Now()
	tools, total := c.measure()
	c.Cost = time.Since(c.Measured)
	slices.SortFunc(tools, func(a, b usage) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, u := range tools {
		if total <= limit && !u.closed {
			continue
		}
		if err := c.discard(c.Path(u.tool)); err != nil {
			return err
		}
		total -= u.bytes
	}
	return c.save()
}

// discard renames first, so that a half-deleted directory is never used.
func (c Cache) discard(path string) error {
	trash := filepath.Join(c.dir, "trash")
	if err := state.Remove(trash); err != nil {
		return err
	}
	// A unit may have closed it, and moving a directory takes the right to write to it.
	if err := os.Chmod(path, 0o700); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.Rename(path, trash); err != nil {
		return err
	}
	return state.Remove(trash)
}

// List returns all caches. One with a damaged record has no repository.
func List(dir state.Dir) (caches []Cache, err error) {
	entries, err := os.ReadDir(dir.Path("caches"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if c, failed := load(dir.Path("caches", entry.Name())); errors.Is(failed, state.ErrVersion) {
			err = errors.Join(err, failed)
		} else {
			caches = append(caches, c)
		}
	}
	slices.SortStableFunc(caches, func(a, b Cache) int { return cmp.Compare(a.Repository, b.Repository) })
	return caches, err
}

// Size is the disk space that the cache takes.
func (c Cache) Size() int64 {
	_, total := c.measure()
	return total
}

// Orphaned says that the cache's repository is gone, so that no unit can use it again.
func (c Cache) Orphaned() bool {
	key, err := c.key()
	return safefs.Gone(err) || err == nil && key != filepath.Base(c.dir)
}

// Delete returns safefs.ErrBusy for a cache that a unit is using.
func (c Cache) Delete() error {
	alone, err := safefs.TryLock(c.dir, safefs.Exclusive)
	if err != nil {
		return err
	}
	defer alone.Close()
	if err := c.discard(c.Path("")); err != nil {
		return err
	}
	return state.Remove(c.dir)
}
