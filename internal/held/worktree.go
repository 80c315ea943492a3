package held

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// Worktree is a git worktree whose files the user did not choose: a unit made
// it, or "run --worktree" did. It has the rules of the work tree that it came from.
type Worktree struct {
	entry
	From safefs.Name `json:"from"`
	// Since is when that was last said. What the host writes there later is the user's choice.
	Since time.Time `json:"since,omitzero"`
	// Accepted says that its agents' settings may be looser than those of From.
	Accepted bool `json:"accepted,omitempty"`
}

// Derive says that the worktree at path has the rules of another work tree.
func (s Store) Derive(path, from string, byUnit bool) error {
	return s.locked(func() error {
		origin, err := load[Worktree](s, worktreesDir, nameOf(from))
		if err != nil {
			return err
		} else if origin != nil && origin.isLinked() && !origin.Accepted {
			from = string(origin.From)
		}
		if from == path {
			return nil
		}
		old, _ := load[Worktree](s, worktreesDir, nameOf(path)) // A damaged one is replaced.
		w := &Worktree{entryFor(path), safefs.Name(from), time.Now(), !byUnit && old != nil && old.Accepted}
		return save(s, worktreesDir, w)
	})
}

// Tidy forgets those of some paths that are no worktrees after all.
func (s Store) Tidy(paths []string) {
	for _, path := range paths {
		if w, _ := load[Worktree](s, worktreesDir, nameOf(path)); w != nil && !w.isLinked() {
			_ = s.remove(worktreesDir, path) // It only takes room.
		}
	}
}

func (w *Worktree) isLinked() bool {
	here, err := gitdir.Find(string(w.Path))
	there, fromErr := gitdir.Find(string(w.From))
	return err == nil && fromErr == nil && here.Common == there.Common
}

// WorktreeOf returns the derived worktree that holds a directory, or nil.
func (s Store) WorktreeOf(dir string) (*Worktree, error) {
	names, err := s.list(worktreesDir)
	if len(names) == 0 {
		return nil, err
	}
	for dir = safefs.Trace(dir).Path; dir != "/"; dir = filepath.Dir(dir) {
		if !slices.Contains(names, nameOf(dir)) {
			continue
		}
		if w, err := load[Worktree](s, worktreesDir, nameOf(dir)); err != nil || w != nil && w.isLinked() {
			return w, err
		}
	}
	return nil, nil
}

// Origin returns the same place as path in the work tree that w came from.
func (w *Worktree) Origin(path string) (string, bool) {
	if w == nil {
		return "", false
	}
	rel, ok := safefs.Rel(string(w.Path), path)
	return safefs.Join(string(w.From), rel), ok
}

func (w *Worktree) writtenSince(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.ModTime().After(w.Since)
}
