// Package view keeps guarded files from being a trouble to git in a unit, and the unit from staging them.
//
// Git takes a file that it cannot write, or cannot read, for a modified one, and a stash or
// "commit -a" then goes wrong. So the unit is shown a view: a copy of the index, on a read-only mount,
// in which git passes over those files. The view also holds what the unit stages for a guarded
// path. The host's index gets such an entry only if the file has that content.
package view

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/mounts"
)

// Options describe the unit. All paths are the host's, as they were at the start.
type Options struct {
	Site      history.Site
	Workspace string
	// Root is an open handle of the unit's root directory.
	Root int
	Plan func() *mounts.Plan
	// InUnit says where the unit sees a path, and Now where the host has it, since it may rename the workspace.
	InUnit, Now func(path string) string
	// Show puts content in the place of a file, for the unit alone. It is nil where a view could reach the host.
	Show func(path string, content fileop.Content) error
	// Had is told of each version of a guarded path that is the host's own.
	Had    func(workTree, name string, version history.Version)
	Keep   fileop.Keeper
	Record func(audit.Event)
}

// Set holds the views of one unit. It is safe for concurrent use.
type Set struct {
	Options
	ctx context.Context

	mu sync.Mutex
	// trees are by git directory.
	trees map[string]*tree
	// forcing holds the processes that mean to overwrite or remove files, whatever is in them, and
	// saving those that make a patch of the changes, in order to apply it later.
	forcing, saving processes
	ignores         ignores
	// followed holds the paths that git in the unit has updated, each with the file that it left. That is nil until it is whole.
	followed map[string]*unix.Stat_t
	// kept holds the paths whose files git must go on taking for what their entries say.
	kept map[string]bool
	// staged is the work tree whose view is on a stage, if there is one.
	staged *tree
	// listedTops are the guarded and the unprotected paths of the plan that was last listed.
	listed     *mounts.Plan
	listedTops []string
}

// New touches no file.
func New(ctx context.Context, o Options, repos map[string]*history.Repo) *Set {
	s := &Set{Options: o, ctx: ctx, trees: map[string]*tree{}, followed: map[string]*unix.Stat_t{}, kept: map[string]bool{}}
	for _, r := range repos {
		s.add(r.WorkTree(), gitdir.Repo{Dir: string(r.GitDir), Common: string(r.CommonDir)})
	}
	return s
}

func (s *Set) add(root string, repo gitdir.Repo) *tree {
	s.trees[repo.Dir] = &tree{Set: s, Repo: repo, root: root, private: map[string]staged{}, sums: map[string]sum{}, marked: map[string]bool{}}
	return s.trees[repo.Dir]
}

// tree also finds the repositories that the host has made since the start. A bare one has no root.
func (s *Set) tree(dir string) (*tree, error) {
	if t := s.trees[dir]; t != nil {
		return t, nil
	}
	repo, err := gitdir.At(s.Now(dir))
	if err != nil {
		return nil, err
	}
	root := repo.WorkTree()
	if root == "" && filepath.Base(dir) == ".git" {
		root = filepath.Dir(dir)
	}
	return s.add(root, gitdir.Repo{Dir: dir, Common: repo.Common}), nil
}

// Starts comes before a process of the unit becomes git, and brings all views up to date.
func (s *Set) Starts(pid int, argv []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saving.any() // It forgets those that have ended.
	s.noteForce(process(pid), argv)
	for _, t := range s.trees {
		t.refresh()
	}
	s.ignore(s.forcing.any())
}

// Prepare reads the large indexes while the unit starts. Any other view is first made when the unit runs git.
func (s *Set) Prepare() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.trees {
		if t.isLarge() {
			t.refresh()
		}
	}
}

// Close returns once no view is being made, and has no more made.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Show = nil
}

// Stage shows a staged unit the view of its workspace, once. Its git keeps the flags from then on.
func (s *Set) Stage() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if root, repo := gitdir.Enclosing(s.Workspace, s.Site.User.Home); root != "" {
		s.staged = s.add(root, repo)
		s.staged.refresh()
		s.ignore(true)
		clear(s.trees)
		s.ignores = nil // Nothing is to replace them.
	}
}

// Follows says that a file is about to get a version that is not the host's own.
func (s *Set) Follows(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed[path] = nil
	delete(s.kept, path)
}

// Kept says that a file stays as it is, although git believes that it has changed it.
func (s *Set) Kept(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept[path] = true
}

// Followed says that those files have it.
func (s *Set) Followed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path, left := range s.followed {
		if left == nil {
			s.followed[path] = new(s.fileAt(path))
		}
	}
}

// Reads comes before the unit reads the index of a git directory, where that is known.
func (s *Set) Reads(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t, err := s.tree(dir); err == nil {
		t.refresh()
	}
}

// Needs says whether the host's index of a git directory is split, with this other part.
func (s *Set) Needs(dir, shared string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.tree(dir)
	return err != nil || t.load() != nil || t.host.Shared == shared
}

// ErrForged is in the error for an index that git would not have written.
var ErrForged = errors.New("the index was not installed")

// Written is an index that the unit has written.
type Written struct {
	fileop.Content
	// InLock says that it is in index.lock, which nobody can write any more. That file then becomes the index.
	InLock bool
}

// Install makes the host's index of what the unit wrote, which is nil if it removes the index.
// The change is the unit's call. What the unit should be told is returned.
func (s *Set) Install(dir string, c *fileop.Change, content *Written) (notes []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.tree(dir)
	if err != nil {
		return nil, err
	}
	if err := t.load(); err != nil {
		return nil, fmt.Errorf("%w, since the present one cannot be read: %w", ErrForged, err)
	}
	theirs := index.Empty(t.idSize)
	if content != nil {
		if theirs, err = index.Parse(content.Data, t.idSize, t.Now(t.Dir)); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrForged, err)
		}
	}
	in := install{tree: t, argv: c.Caller.Argv(), private: map[string]staged{}}
	next, err := in.judge(theirs)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrForged, err)
	}
	if err := t.save(c.Caller, next, content); err != nil {
		return nil, err
	}
	for name := range t.private {
		if _, still := in.private[name]; !still {
			delete(s.kept, t.root+"/"+name)
		}
	}
	t.private = in.private
	// These are done with the index, and the next git waits for the view.
	if slices.Contains([]string{"commit", "add", "status"}, command.Of(in.argv)) && t.isLarge() {
		go s.Reads(dir)
		return in.notes, nil
	}
	t.refresh()
	s.ignore(s.forcing.any())
	return in.notes, nil
}
