package hostimage

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// Settings is a copy of what a unit may see of /etc. It stays until it is closed.
type Settings struct {
	Dir string
	// Edition tells the copy from an earlier one at the same path.
	Edition int64
	// ServiceDirs are the directories in /run that installed servers expect to write to.
	ServiceDirs []string

	hold *os.File
}

// Close lets the copy be deleted, once it is out of date.
func (s *Settings) Close() error { return s.hold.Close() }

// index says which copy is current. It is only a cache: the supervisor's own
// binary is among the watched files, so no other build ever relies on it.
type index struct {
	Copy        string
	ServiceDirs []string
	Watched     []string
	Stamp       string
}

// OpenSettings returns the copy in the state directory, and makes it anew if the host has changed.
func OpenSettings(ctx context.Context, dir state.Dir) (*Settings, error) {
	settings, err := openSettings(ctx, dir, "")
	if err != nil {
		return nil, fmt.Errorf("copy the host's public settings: %w", err)
	}
	return settings, nil
}

func openSettings(ctx context.Context, dir state.Dir, root string) (*Settings, error) {
	home := homeIn(dir)
	if settings := current(home); settings != nil {
		return settings, nil
	}
	if err := os.MkdirAll(home, 0o700); err != nil {
		return nil, err
	}
	lock, err := safefs.WaitLock(ctx, home, safefs.Exclusive)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if settings := current(home); settings != nil {
		return settings, nil
	}
	s := survey{root: root, entries: map[string]entry{}, watch: new(watch)}
	s.watch.add("/proc/self/exe")
	for _, database := range databases {
		s.watch.add(root + database.path)
	}
	if s.sums, err = cachedPackages(ctx, dir, root, s.watch.stamp()); err != nil {
		return nil, err
	}
	s.run()
	made := index{Copy: boot() + s.digest(), ServiceDirs: s.serviceDirs()}
	made.Watched, made.Stamp = s.watch.paths, s.watch.stamp()
	if err := store(home, made, &s); err != nil {
		return nil, err
	}
	return made.open(home)
}

// cachedPackages spares rpm's query, which takes seconds, while no package changes.
func cachedPackages(ctx context.Context, dir state.Dir, root, stamp string) (sums shipped, err error) {
	encoded, err := dir.Cached("packages", []byte(stamp), func() ([]byte, error) {
		sums, err := readPackages(ctx, root)
		if err != nil {
			return nil, err
		}
		return json.Marshal(sums)
	})
	if err == nil {
		err = json.Unmarshal(encoded, &sums)
	}
	return sums, err
}

// HasSetting says whether the latest copy has a path of /etc.
func HasSetting(dir state.Dir, path string) bool {
	name, ok := safefs.Rel("/etc", path)
	if ok {
		home := homeIn(dir)
		_, err := os.Lstat(filepath.Join(home, readIndex(home).Copy, name))
		ok = err == nil
	}
	return ok
}

// boot starts the name of a copy. Copies are not synced to disk, so none is trusted after a restart.
func boot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%.8s-", id)
}

func homeIn(dir state.Dir) string { return dir.Path("cache", "etc") }

// readIndex returns an empty index for one that is absent or damaged.
func readIndex(home string) (stored index) {
	if content, err := os.ReadFile(filepath.Join(home, indexName)); err != nil || json.Unmarshal(content, &stored) != nil {
		return index{}
	}
	return stored
}

// current returns nil unless the stored copy is up to date.
func current(home string) *Settings {
	stored := readIndex(home)
	var now watch
	for _, path := range stored.Watched {
		now.add(path)
	}
	if now.stamp() != stored.Stamp || !strings.HasPrefix(stored.Copy, boot()) {
		return nil
	}
	settings, _ := stored.open(home)
	return settings
}

func (i index) open(home string) (*Settings, error) {
	hold, err := safefs.TryLock(filepath.Join(home, i.Copy), safefs.Shared)
	if err != nil {
		return nil, err
	}
	info, err := safefs.StatEntry(int(hold.Fd()), "")
	if err != nil {
		return nil, errors.Join(err, hold.Close())
	}
	return &Settings{Dir: hold.Name(), Edition: info.Born + int64(info.Inode), ServiceDirs: i.ServiceDirs, hold: hold}, nil
}

const indexName = "index.json"

// store writes a copy that is not there yet, and deletes those that no unit uses.
func store(home string, made index, s *survey) error {
	unfinished := filepath.Join(home, "unfinished")
	if err := os.RemoveAll(unfinished); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(home, made.Copy)); err != nil {
		if err := os.Mkdir(unfinished, 0o700); err != nil {
			return err
		}
		if err := s.write(unfinished); err != nil {
			return err
		}
		if err := os.Rename(unfinished, filepath.Join(home, made.Copy)); err != nil {
			return err
		}
	}
	content, err := json.Marshal(made)
	if err != nil {
		return err
	}
	if err := safefs.WriteCache(filepath.Join(home, indexName), content, 0o600); err != nil {
		return err
	}
	copies, err := os.ReadDir(home)
	for _, old := range copies {
		if !old.IsDir() || old.Name() == made.Copy {
			continue
		}
		if unused, _ := safefs.TryLock(filepath.Join(home, old.Name()), safefs.Exclusive); unused != nil {
			// Renamed first, so that a half-deleted copy never passes for a whole one.
			if os.Rename(unused.Name(), unfinished) == nil {
				err = errors.Join(err, os.RemoveAll(unfinished))
			}
			unused.Close()
		}
	}
	return err
}

// watch notes the state of files before they are read, to tell later whether any has changed.
type watch struct {
	paths  []string
	states []byte
}

func (w *watch) add(path string) (info unix.Stat_t) {
	_ = unix.Stat(path, &info) // Being absent is a state too.
	w.paths = append(w.paths, path)
	for _, n := range []uint64{info.Ino, uint64(info.Size), uint64(info.Mode), uint64(info.Ctim.Nano())} {
		w.states = binary.LittleEndian.AppendUint64(w.states, n)
	}
	return info
}

func (w *watch) stamp() string { return fmt.Sprintf("%x", sha256.Sum256(w.states)) }
