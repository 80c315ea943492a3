package e2e

import (
	"testing"

	"agent-supervisor/internal/rig"
)

func TestARunGetsAWorktreeOfItsOwn(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("supervisor.yaml", "version: 1\nworkloads:\n  job:\n    command: [make]\n    protect: [golden]\n    network: {allow: [a.invalid]}\n")
		r.Write("golden", "kept\n")
		r.Host("git init -q -b main && git add golden && git commit -qm start && git branch old && mkdir -p ../work.worktrees/taken")
		r.Host(`printf '#!/bin/sh\ntouch ../hooked\n' > .git/hooks/post-checkout && chmod +x .git/hooks/post-checkout && git config --global safe.directory '*'`)
		become()
		r.Run("trust").Want(0)
		trees := r.Root + "/work.worktrees"

		r.Shell("pwd && ! rm golden && touch new && git add new && git commit -qm work", "job", "--worktree", "fix/one").
			Want(0, "made the worktree", "fix-one exited").Prints(trees + "/fix/one\n")
		r.Shell("git log --format=%s", "job", "--worktree", "fix/one").Want(0).Prints("work\nstart\n")
		r.Shell("git branch --show-current", "--worktree", "old", "--detach").Want(0)
		r.Run("logs", "-f", "old").Want(0).Prints("old\n")
		if got := r.Host("git status --porcelain; git log --format=%s main; find .. -name hooked"); got != "?? supervisor.yaml\nstart\n" {
			t.Errorf("the first work tree changed, or a hook ran:\n%s", got)
		}

		r.Shell("true", "--worktree", "../up").Want(125, "a branch's name")
		r.Shell("true", "--worktree", "main").Want(125, "already")
		r.Shell("true", "--worktree", "taken").Want(125, "no worktree of this repository")
		r.Shell("true", "job", "--worktree", "old", "-f", r.Workspace+"/supervisor.yaml").Want(125, "outside the worktree")
	})
}
