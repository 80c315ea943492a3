package mounts

import (
	"slices"

	"agent-supervisor/internal/gitdir"
	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// repoBinds shows the git directory of a linked worktree or a submodule, which
// lies outside it. A staged unit gets it on an overlay.
func (l *Layout) repoBinds() []bind {
	workspace := l.policy.Workspace
	repo, err := gitdir.Find(workspace)
	if err != nil {
		return nil
	}
	if l.repo = repo; tree.Within(workspace, repo.Dir) {
		return nil
	}
	if !repo.Owns(workspace) {
		if !slices.ContainsFunc(l.policy.Mounts, func(m policy.Mount) bool { return tree.Within(m.Source, repo.Dir) }) {
			l.warn("git will not work: .git leads to %s, which does not name this work tree as its own; if it is, pass --mount %s:rw", repo.Dir, repo.Common)
		}
		return nil
	}
	show := func(path string, writable bool) bind {
		return bind{Role: gitBind, Bind: Bind{Source: path, Target: path, Writable: writable, Staged: l.staged(), Origin: policy.Origin{Source: "git directory"}}}
	}
	if l.staged() || repo.Dir == repo.Common {
		return []bind{show(repo.Common, true)}
	}
	// One mount covers all other worktrees, whichever the host adds or removes.
	return []bind{show(repo.Common, true), show(repo.Common+"/worktrees", false), show(repo.Dir, true)}
}
