package mounts

import (
	"slices"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// repoBinds shows what git needs from outside the workspace: the git directory
// of a linked worktree or a submodule, and the rest of a repository that the
// workspace is a part of. A staged unit gets the git directory on an overlay.
func (l *Layout) repoBinds() (binds []bind) {
	workspace := l.policy.Workspace
	root, repo := gitdir.Enclosing(workspace, l.options.Home)
	if root == "" {
		if above, _ := gitdir.Above(workspace, l.options.Home); above != "" && !l.mounted(above) {
			l.warn("git will not work: the repository at %s tracks nothing in the workspace, so the unit is not shown it; \"git add\" a file first", above)
		}
		return nil
	}
	l.repo = repo
	if !safefs.Within(root, repo.Dir) && !repo.Owns(root) {
		if !l.mounted(repo.Dir) {
			l.warn("git will not work: .git leads to %s, which does not name this work tree as its own; if it is, pass --mount %s:rw", repo.Dir, repo.Common)
		}
		return nil
	}
	l.checkAlternates(root, repo)
	if root != workspace {
		// To git, files that it cannot see have been deleted.
		binds = append(binds, bindOf(policy.Mount{Source: root, Target: root, Origin: rules.Rest}, userBind))
		l.warn("the workspace is part of the repository at %s; the unit can read all of that, and write only the workspace", root)
	}
	show := func(path string, writable bool) bind {
		return bind{Role: gitBind, Bind: Bind{Source: path, Target: path, Writable: writable, Staged: l.staged(), Origin: policy.Origin{Source: "git directory"}}}
	}
	switch {
	case safefs.Within(workspace, repo.Dir):
		return nil
	case l.staged() || l.options.Broker || repo.Dir == repo.Common:
		return append(binds, show(repo.Common, true))
	}
	// Without a broker, one mount covers all other worktrees, whichever the host adds or removes.
	return append(binds, show(repo.Common, true), show(repo.Common+"/worktrees", false), show(repo.Dir, true))
}

// mounted says whether the workload shows a host path.
func (l *Layout) mounted(path string) bool {
	return slices.ContainsFunc(l.policy.Mounts, func(m policy.Mount) bool { return safefs.Within(safefs.Trace(m.Source).Path, path) })
}

// checkAlternates names the objects that the repository borrows from elsewhere.
// They are never mounted unasked, because a unit can write the list of them.
func (l *Layout) checkAlternates(root string, repo gitdir.Repo) {
	for _, dir := range repo.Alternates() {
		if !safefs.Within(root, dir) && !safefs.Within(repo.Common, dir) && !l.mounted(dir) {
			l.warn("git will miss objects: this clone borrows them from %s; if you set that up, pass %s", dir, text.Command([]string{"--mount", dir}))
		}
	}
}
