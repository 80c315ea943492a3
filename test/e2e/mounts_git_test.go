package e2e

import (
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/test/rig"
)

const firstCommit = "git init -qb main; echo keep >AGENTS.md; git add -A; git commit -qm first;"

func TestCommitInALinkedWorktree(t *testing.T) {
	rootedAndRootless(t, "mkdir ../main; cd ../main;"+firstCommit+"git worktree add -q ../work; git worktree add -q ../other",
		func(t *testing.T, r *rig.Rig) {
			s := startLiveShell(r)
			s.must("touch new && git add -A && git commit -qm second && git branch spare && git branch -qD spare && cd ../main/.git")
			s.refused("touch hooks/pre-commit", "echo >>config", "echo >../../work/.git", "echo >worktrees/work/commondir", "echo >worktrees/work/gitdir",
				"echo >HEAD", "echo >index", "echo >worktrees/other/HEAD", "mv worktrees w")
			s.must("! cat ../AGENTS.md")
			r.Host("cd ../main; git worktree remove ../other; git worktree add -q ../later; git commit -q --allow-empty -m host")
			s.refused("echo >worktrees/later/HEAD", "rm -r worktrees/later")
			s.must("cd ../../work; git worktree prune; git commit -q --allow-empty -m third")
			s.end(0)
			wantText(t, "the host's view", r.Host("git rev-list --count work; git -C ../later status --porcelain; git worktree list | wc -l"), "3\n3\n")
		})
}

func TestForgedPointerMountsNothing(t *testing.T) {
	r := mountsRig(t, "git init -q ../private; echo 'gitdir: ../private/.git' >.git")
	r.Shell("! test -e ../private").Want(0, "does not name this work tree")
}

func TestHostChangesWorktreesBesideAUnit(t *testing.T) {
	r := mountsRig(t, firstCommit)
	s := startLiveShell(r)
	r.Host("git worktree add -q ../first; git worktree add -q trees/inner")
	r.Eventually("the new worktree is protected", func() bool { ok, _ := s.try("! test -w .git/worktrees/first"); return ok })
	s.must("git worktree prune; git worktree add -q trees/own && git -C trees/own commit -q --allow-empty -m own")
	r.Host("git -C ../first commit -q --allow-empty -m host; git worktree remove ../first")
	s.end(0)
	wantText(t, "worktrees", r.Host("git -C trees/inner status --porcelain; git worktree remove trees/inner; git worktree remove trees/own; git worktree add -q ../second"), "")

	s = startLiveShell(r)
	r.Host("git worktree add -q ../third")
	s.refused("echo >.git/worktrees/second/HEAD", "echo >.git/worktrees/third/HEAD")
	s.must("git worktree prune; git gc -q")
	r.Host("git worktree remove ../second; git worktree remove ../third; git worktree add -q ../fourth")
	s.end(0)
	wantText(t, "the last worktree", r.Host("git -C ../fourth branch --show-current"), "fourth\n")
}

func TestAWorktreeInTheWorkspaceIsNoPartOfTheIdentity(t *testing.T) {
	r := mountsRig(t, "mkdir docs; echo more >docs/AGENTS.md;"+firstCommit)
	r.Shell("true").Want(0)
	r.Host("git worktree add -q trees/inner; git worktree add -q .claude/worktrees/other")
	s := startLiveShell(r)
	s.refused("echo >trees/inner/docs/AGENTS.md")
	r.Host("git worktree remove trees/inner; git worktree remove .claude/worktrees/other")
	s.end(0)
	if changes := r.Events(audit.IdentityChange); len(changes) > 0 {
		t.Errorf("changes: %+v", changes)
	}

	s = startLiveShell(r)
	r.Host("rm docs/AGENTS.md")
	s.end(123)
}

func TestHostMakesAWorktreeAgain(t *testing.T) {
	r := mountsRig(t, "git init -q; echo keep >NOTES.md; git add -A; git commit -qm first; git worktree add -q --detach tree")
	s := startLiveShell(r, "--protect", "**/NOTES.md")
	// The pause is longer than any save, so this is no replacement.
	r.Host("git worktree remove tree; sleep 1.5; git worktree add -q --detach tree")
	s.end(0)
	wantText(t, "the worktree", r.Host("cd tree; git status --porcelain; cat NOTES.md"), "keep\n")
}

func TestRepositoryPlantedAmongTheMainWorktreesFiles(t *testing.T) {
	r := mountsRig(t, "mkdir ../main; cd ../main;"+firstCommit+"git worktree add -q ../work")
	s := startLiveShell(r)
	s.must(`cd ../main/.git; git init -q --bare m/x; git -C m/x config core.fsmonitor true; mv m modules
		mkdir ../../work/sub; echo "gitdir: $PWD/modules/x" >../../work/sub/.git`)
	s.end(123)
	wantText(t, "quarantined", eventPaths(r, audit.PathQuarantined), r.Root+"/main/.git/modules/x/config")
}

func TestCommitInASubmodule(t *testing.T) {
	r := mountsRig(t, "mkdir ../lib; (cd ../lib;"+firstCommit+");"+firstCommit+
		"git -c protocol.file.allow=always submodule -q add ../lib vendor/lib; git commit -qm sub")
	const module = ".git/modules/vendor/lib"
	s := startLiveShell(r)
	s.must("git -C vendor/lib commit -q --allow-empty -m inner && git commit -qam outer")
	s.refused("touch "+module+"/hooks/pre-commit", "echo >>"+module+"/config", "echo >vendor/lib/.git", "mv vendor/lib l", "mv .git/modules m")
	s.end(0)

	s = startLiveShell(r, "--workspace", "vendor/lib")
	s.must("git commit -q --allow-empty -m alone")
	s.refused("touch ../../"+module+"/hooks/pre-commit", "echo >>../../"+module+"/config", "echo >.git")
	s.end(0)
	wantText(t, "commits", r.Host("git -C vendor/lib rev-list --count HEAD"), "3\n")
}

func TestGitRefusalsComeWithAWayRound(t *testing.T) {
	r := mountsRig(t, firstCommit+`git init -q --bare ../remote.git; git remote add origin ../remote.git
		git switch -qc other; echo other >AGENTS.md; git commit -qam other; git switch -q main`)
	remote := "--mount=" + r.Root + "/remote.git:rw"
	r.Shell("git push -qu origin main; ! touch ../remote.git/hooks/update", remote).Want(0, "git config", "git push origin HEAD")
	r.Shell("git push -q origin HEAD && git switch -q --no-track -c mine origin/main", remote, "--fail-on", "blocked").Want(0)
	r.Shell("git switch -q other; cat AGENTS.md").Want(0, "**/AGENTS.md", "--skip-worktree").Prints("keep\n")
	r.Shell("git update-index --skip-worktree AGENTS.md && touch f && git add -A && git commit -qam f && git show HEAD:AGENTS.md").Want(0).Prints("other\n")
	wantText(t, "stale locks", r.Host("find . ../remote.git -name '*.lock'"), "")
}

func TestHooksAndConfigInTheWorkTree(t *testing.T) {
	r := mountsRig(t, firstCommit+`mkdir scripts hooks; touch scripts/check scripts/free; ln -s ../../scripts/check .git/hooks/pre-commit
		printf '[core]\nhooksPath = hooks\n' >shared.conf; git config include.path ../shared.conf; git config --add include.path ../local.conf`)
	s := startLiveShell(r)
	s.refused("echo >scripts/check", "mv scripts s", "echo >shared.conf", "touch hooks/pre-push")
	s.must("echo >scripts/free; echo >local.conf")
	hostReplaces(r, "mkdir later; git config core.hooksPath later")
	s.refused("touch later/pre-push")
	s.end(123)
	wantText(t, "quarantined", eventPaths(r, audit.PathQuarantined), "local.conf")
}

func TestMissingHooksDirectoryWarns(t *testing.T) {
	r := mountsRig(t, firstCommit+"mkdir .husky; git config core.hooksPath .husky/_")
	r.Shell("true").Want(0, "core.hooksPath", `"npx husky" on the host`)
}

func TestNewRepositoriesKeepWorking(t *testing.T) {
	r := mountsRig(t, firstCommit+"mkdir docs")
	r.Shell("git clone -q . clone && cd clone && git config user.name Unit && git commit -q --allow-empty -m second").Want(0)
	wantText(t, "the clone", r.Read("clone/AGENTS.md"), "keep\n")

	s := startLiveShell(r)
	s.must("git init -q new && git -C new config user.name Unit && echo true >new/.git/hooks/pre-commit")
	waitUntilGone(r, "new/.git/hooks/pre-commit")
	s.must(`git -C new config core.pager true
		git init -q docs && echo planted >docs/AGENTS.md
		mkdir node_modules far; git init -q --bare node_modules/g; echo true >node_modules/g/hooks/post-commit; echo 'gitdir: ../node_modules/g' >far/.git`)
	s.end(123)
	wantText(t, "quarantined", eventPaths(r, audit.PathQuarantined), "docs/AGENTS.md new/.git/config new/.git/hooks/pre-commit node_modules/g/hooks/post-commit")
	wantText(t, "what stays", r.Host("cd new; git status --porcelain; git config user.name; ! git config core.pager"), "Unit\n")
}

func TestSubmodulesWhereNoWalkGoes(t *testing.T) {
	r := mountsRig(t, firstCommit+`git init -q vendor/listed; printf '[submodule "l"]\npath = vendor/listed\n' >.gitmodules
		git init -q vendor/old; git -C vendor/old config core.pager true; sleep .1`)
	r.Shell(`! touch vendor/listed/.git/hooks/x && git init -q vendor/x && git -C vendor/x commit -q --allow-empty -m x && git add vendor/x &&
		git -C vendor/x config core.fsmonitor true`).Want(123)
	wantText(t, "quarantined", eventPaths(r, audit.PathQuarantined), "vendor/x/.git/config")
}
