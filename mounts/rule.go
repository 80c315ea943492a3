package mounts

import (
	"path/filepath"

	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// Refusal says why a unit may not change a path.
type Refusal struct {
	Rule policy.Rule
	// Expected says that the workload's "expect" list foresaw it.
	Expected bool
	// Pin says that the path is only a directory that may not be renamed or removed.
	Pin bool
	// Hint is a way round, for when it is git that was refused.
	Hint string
}

const (
	configHint   = `git cannot save settings in a unit: leave out -u ("git push origin HEAD"), pass --no-track, or use "git -c KEY=VALUE"`
	checkoutHint = `git left the old content in place; "git update-index --skip-worktree PATH" keeps it out of your commits`
	worktreeHint = `other worktrees are read-only in a unit: add, remove and prune them on the host; for a second checkout use "git clone . DIR"`
)

// Rule explains a path of the unit, which is absolute and free of links.
func (p *Plan) Rule(path string) (Refusal, bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	path = filepath.Clean(path)
	access := p.access(path)
	if access.Rule == (policy.Rule{}) {
		return Refusal{}, false
	}
	r := Refusal{Rule: access.Rule, Expected: p.expected(path), Pin: access.State == Pinned}
	switch {
	case r.Rule == gitConfig:
		r.Hint = configHint
	case r.Rule == gitWorktree:
		r.Hint = worktreeHint
	case access.State == Protected && r.Rule != gitHooks && r.Rule != gitPointer && p.repo.Dir != "":
		r.Hint = checkoutHint
	}
	return r, true
}

func (p *Plan) expected(path string) bool {
	rel, ok := tree.Rel(p.policy.Workspace, path)
	if !ok && p.repo.Common != "" {
		// So that ".git/config" means the same in a linked worktree.
		rel, ok = tree.Rel(p.repo.Common, path)
		rel = tree.Join(".git", rel)
	}
	if ok {
		_, ok = p.expect.Covers(rel)
	}
	return ok
}

// Protects says whether a path from the workspace root is protected or hidden:
// by a pattern, or as another way to something that is.
func (p *Plan) Protects(rel string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	_, matched := p.cursor.Covers(filepath.Clean(rel))
	path := filepath.Join(p.policy.Workspace, rel)
	_, guarded := p.guardOver(path)
	return matched || guarded || p.vacancy(path) != nil
}
