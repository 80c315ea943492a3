package judge

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Patterns that begin with "**" are meant for the user's files, and not for a repository that the unit has cloned.

// guardInClone judges a guarded name again, as it may lie in a clone of the unit's.
func (q *question) guardInClone(n *name, r mounts.Refusal) (mounts.Refusal, bool) {
	if r.Kind == mounts.Pin || !strings.HasPrefix(r.Rule.Pattern, "**/") {
		return r, true
	}
	r, guarded := q.repos.At(q.plan, n.Path).Refusal()
	if !guarded {
		q.decision.Lifted = append(q.decision.Lifted, n.Host)
	}
	return r, guarded
}

// checkLifted takes back most of what guardInClone gave, where the files are the
// user's after all: in a worktree or a submodule, and under a rule that is no
// default. There they may only be removed, or checked out by git.
//
// A unit can pose as git. That gains it a file in a directory of its own
// making, and the commit check finds the change if it reaches a branch.
func (q *question) checkLifted(n *name) error {
	r, guarded := n.at.Refusal()
	if !guarded || r.Kind == mounts.Pin || n.bind.Staged || q.Op == fileop.Remove {
		return nil
	}
	if _, notLifted := q.repos.At(q.plan, n.Path).Refusal(); notLifted {
		return nil // checkNames has permitted it.
	}
	if r.Rule.Origin.Source == policy.DefaultSource && q.repos.InWholeClone(n.Path) {
		return nil
	}
	makesNew := q.MakesDir() || q.Op == fileop.Symlink || q.Op == fileop.Open && q.Flags&unix.O_EXCL != 0
	if makesNew && command.ChecksOut(q.Caller.Argv()) {
		return nil
	}
	return &Refusal{Refusal: r, Path: n.Path}
}

// adopt marks a git directory or a .git file as the unit's, and its work tree too if that is unused.
func (j *Judge) adopt(plan *mounts.Plan, path string) {
	workTree := filepath.Dir(path)
	if rules.Is(filepath.Base(path), ".git") && j.isUnused(plan, fileop.At(workTree)) {
		j.repos.AddClone(workTree)
	}
	j.repos.AddRepo(path)
}

// isUnused says whether a directory holds only its .git, or is new and holds nothing that is guarded.
func (j *Judge) isUnused(plan *mounts.Plan, dir *fileop.Entry) bool {
	if dir.Path == plan.Workspace() || dir.Look(j.files) != nil {
		return false
	}
	at := j.repos.At(plan, dir.Path)
	stays := move{Judge: j, plan: plan, toPath: dir.Path, from: at, to: at, depth: commonDepth}
	return nil == j.files.List(dir, func(entry *fileop.Entry) error {
		next := stays.step(entry.Name)
		_, guarded := next.from.Refusal()
		switch {
		case rules.Is(entry.Name, ".git"):
			return nil
		case guarded || !j.repos.IsNew(dir.Info):
			return unix.ENOTEMPTY
		case entry.Type == unix.DT_DIR:
			return next.check(entry)
		}
		return nil
	})
}
