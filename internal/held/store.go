// Package held remembers the files that rules come from as they were before a
// unit changed them, so that what they said can hold until the user accepts the change.
package held

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const version = 1

// The directories of a store, each with one kind of entry.
const (
	filesDir     = "files"     // Record
	worktreesDir = "worktrees" // Worktree
	namedDir     = "named"     // the workload files that were named with -f
)

// WorkloadNames are the names under which a workload file is found.
var WorkloadNames = []string{"supervisor.yaml", "supervisor.yml", "supervisor.json"}

// Notice is in the warning of a policy in which something is held, and Origin ends that of a rule which is.
const (
	Notice = "so this still holds"
	Origin = `, held until "supervisor trust"`
)

// Store is the part of a state directory that holds all this.
type Store struct{ state state.Dir }

// In returns the store of a state directory.
func In(stateDir string) Store { return Store{state.Dir(stateDir)} }

// entry is what every stored file begins with.
type entry struct {
	V    int         `json:"v"`
	Path safefs.Name `json:"path"`
}

func entryFor(path string) entry { return entry{version, safefs.Name(path)} }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

// nameOf starts alike for the files of one directory.
func nameOf(path string) string { return digest(filepath.Dir(path)) + "-" + digest(path) + ".json" }

func (s Store) path(kind, name string) string { return s.state.Path("held", kind, name) }

func (s Store) list(kind string) (names []string, err error) {
	entries, err := os.ReadDir(s.path(kind, ""))
	for _, e := range entries {
		if filepath.Ext(e.Name()) == ".json" && e.Name()[0] != '.' {
			names = append(names, e.Name())
		}
	}
	if safefs.Gone(err) {
		return nil, nil
	}
	return names, err
}

// stored is an entry of any kind.
type stored[T any] interface {
	*T
	head() *entry
}

func (e *entry) head() *entry { return e }

// load returns nil if there is no such entry.
func load[T any, P stored[T]](s Store, kind, name string) (P, error) {
	value := P(new(T))
	switch err := state.Load(s.path(kind, name), (*T)(value), &value.head().V, version); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, state.ErrVersion):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w; check the project's rules, then remove that file", err)
	}
	return value, nil
}

// save waits for the disk, since the change that an entry speaks of may get there.
func save[T any, P stored[T]](s Store, kind string, value P) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.path(kind, ""), 0o700); err != nil {
		return err
	}
	return safefs.WriteFile(s.path(kind, nameOf(string(value.head().Path))), append(data, '\n'), 0o600)
}

func (s Store) remove(kind, path string) error { return os.RemoveAll(s.path(kind, nameOf(path))) }

// locked calls f while nobody else changes the store.
func (s Store) locked(f func() error) error {
	if err := os.MkdirAll(s.path("", ""), 0o700); err != nil {
		return err
	}
	lock, err := safefs.Lock(s.path("", ""), safefs.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Close()
	return f()
}

// Name says that a file holds workloads, which its name need not show.
func (s Store) Name(path string) error {
	if _, err := os.Lstat(s.path(namedDir, nameOf(path))); err == nil {
		return nil
	}
	named := entryFor(path)
	return save(s, namedDir, &named)
}

// Named lists the files that Name was told of, and forgets those whose directory is gone.
func (s Store) Named() (paths []string) {
	names, _ := s.list(namedDir) // The next run with such a file reports the fault.
	for _, name := range names {
		named, _ := load[entry](s, namedDir, name)
		if named == nil {
			continue
		}
		if _, err := os.Stat(filepath.Dir(string(named.Path))); safefs.Gone(err) {
			_ = s.remove(namedDir, string(named.Path)) // It only takes room.
		} else {
			paths = append(paths, string(named.Path))
		}
	}
	return paths
}

// Accept takes the chosen files as they now are, and so too the worktree that holds dir. It returns their paths.
func (s Store) Accept(dir string, chosen func(path string) bool) (accepted []string, err error) {
	err = s.locked(func() error {
		records, err := s.records(chosen)
		for _, r := range records {
			accepted, err = append(accepted, string(r.Path)), errors.Join(err, s.remove(filesDir, string(r.Path)))
		}
		if err != nil {
			return err
		}
		w, err := s.WorktreeOf(dir)
		if w == nil || w.Since.IsZero() {
			return err
		}
		accepted = append(accepted, string(w.Path))
		return save(s, worktreesDir, &Worktree{entry: w.entry, From: w.From, Accepted: true})
	})
	return accepted, err
}

// records returns those of the chosen files that still count. The caller has the lock.
func (s Store) records(chosen func(path string) bool) (records []*Record, err error) {
	names, err := s.list(filesDir)
	for _, name := range names {
		// A damaged one stops only the runs that need it.
		if r, _ := load[Record](s, filesDir, name); r != nil && chosen(string(r.Path)) {
			if r, err = s.review(r); err != nil {
				return nil, err
			} else if r != nil {
				records = append(records, r)
			}
		}
	}
	return records, err
}
