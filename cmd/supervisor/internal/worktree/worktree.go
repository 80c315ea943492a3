// Package worktree gives a unit a git worktree and a branch of its own.
package worktree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// Enter makes or reuses the worktree of this name, and moves the process to the
// place in it that matches the current directory. The worktrees of a repository
// lie beside it, in REPOSITORY.worktrees, where none is in another's workspace.
// Each has the rules of the work tree that it was entered from. The notes are for the user.
func Enter(ctx context.Context, name string, workload policy.Request) (notes []string, err error) {
	if !regexp.MustCompile(`^\w[\w.-]*(/\w[\w.-]*)*$`).MatchString(name) {
		return nil, fmt.Errorf("--worktree %q: use a branch's name, of letters, digits, dots, dashes and slashes", name)
	}
	c, err := policy.LocalCaller()
	if err != nil {
		return nil, err
	}
	from, err := filepath.EvalSymlinks(c.Dir)
	if err != nil {
		return nil, err
	}
	root, repo := gitdir.Enclosing(from, c.Home)
	if root == "" {
		return nil, fmt.Errorf("--worktree needs a git repository, and %s is in none", from)
	}
	all := filepath.Clean(strings.TrimSuffix(repo.Common, ".git")) + ".worktrees"
	path := filepath.Join(all, name)
	made, err := ensure(ctx, root, all, name)
	if err != nil {
		return nil, fmt.Errorf("--worktree %s: %w", name, err)
	}
	if made {
		notes = append(notes, fmt.Sprintf("made the worktree %s, on the branch %s", path, name))
	}
	if found, err := gitdir.Find(path); err != nil || found.Common != repo.Common || !found.Owns(path) {
		return notes, fmt.Errorf("--worktree %s: %s is there already, and is no worktree of this repository", name, path)
	}
	if err := held.In(c.StateDir).Derive(safefs.Trace(path).Path, root, false); err != nil {
		return notes, err
	}
	if err := move(from, root, path); err != nil {
		return notes, fmt.Errorf("--worktree %s: %w", name, err)
	}
	return notes, checkWorkspace(path, workload)
}

// ensure lets one run at a time add a worktree, since git fails when it finds another half made.
func ensure(ctx context.Context, root, all, name string) (made bool, err error) {
	if err := os.MkdirAll(all, 0o777); err != nil {
		return false, err
	}
	lock, err := safefs.Lock(all, safefs.Exclusive)
	if err != nil {
		return false, err
	}
	defer lock.Close()
	path := filepath.Join(all, name)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return true, add(ctx, root, path, name)
}

func add(ctx context.Context, root, path, branch string) error {
	git, err := command.InWorkTree(root)
	if err != nil {
		return err
	}
	// With no -b, git also finds a branch that only a remote has.
	known, err := git.Output(ctx, "for-each-ref", "--format=%(refname)", "refs/heads/"+branch, "refs/remotes/*/"+branch)
	if err != nil {
		return err
	}
	args := []string{"-b", branch, path}
	if slices.ContainsFunc(strings.Fields(known), func(ref string) bool { return strings.HasSuffix(ref, "/"+branch) }) {
		args = []string{path, branch}
	}
	_, err = git.Output(ctx, append([]string{"worktree", "add", "--quiet"}, args...)...)
	return err
}

// move goes from a directory of one work tree to the same of another. An earlier
// unit may have left links there, so nothing is followed out of it.
func move(from, root, path string) error {
	rel, err := filepath.Rel(root, from)
	if err != nil {
		return err
	}
	top, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer top.Close()
	dir, err := top.Open(rel)
	if err != nil {
		return fmt.Errorf("the branch lacks the current directory: %w", err)
	}
	defer dir.Close()
	if err := dir.Chdir(); err != nil {
		return err
	}
	return os.Setenv("PWD", filepath.Join(path, rel))
}

// checkWorkspace refuses a workload that would leave the worktree unused.
func checkWorkspace(path string, workload policy.Request) error {
	c, err := policy.LocalCaller()
	if err != nil {
		return err
	}
	p, err := policy.Load(workload, c)
	if err == nil && !safefs.Within(path, p.Workspace) {
		err = fmt.Errorf("--worktree: the workload's workspace is %s, outside the worktree; name its file and its workspace by relative paths", p.Workspace)
	}
	return err
}
