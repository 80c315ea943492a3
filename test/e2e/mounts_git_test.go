package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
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
			s.must("cd ../../work; git worktree prune; git commit -q --allow-empty -m third && git worktree add -q own && git worktree remove own")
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
	s.refused("echo >.git/worktrees/first/HEAD")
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
}

func TestHostMakesAWorktreeAgain(t *testing.T) {
	r := mountsRig(t, "git init -q; echo keep >NOTES.md; git add -A; git commit -qm first; git worktree add -q --detach tree")
	s := startLiveShell(r, "--protect", "**/NOTES.md")
	r.Host("git worktree remove tree; git worktree add -q --detach tree")
	s.refused("echo >tree/NOTES.md")
	s.end(0)
	wantText(t, "the worktree", r.Host("cd tree; git status --porcelain; cat NOTES.md"), "keep\n")
}

func TestRepositoryPlantedAmongTheMainWorktreesFiles(t *testing.T) {
	r := mountsRig(t, "mkdir ../main; cd ../main;"+firstCommit+"git worktree add -q ../work")
	s := startLiveShell(r)
	s.must("cd ../main/.git; git init -q --bare m/x")
	s.refused("mv m modules", "git -C m/x config core.fsmonitor true", "echo true >m/x/hooks/post-checkout")
	s.end(0)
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

func TestOnlyHarmlessSettingsAreSaved(t *testing.T) {
	rootedAndRootless(t, firstCommit+"git init -q --bare ../remote.git; git remote add origin ../remote.git", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--mount="+r.Root+"/remote.git:rw")
		s.must("git push -qu origin main")
		s.refused("touch ../remote.git/hooks/update", "git config core.pager true", "git remote set-url origin ../other")
		// What is written after the rename does not reach the file that was judged.
		s.must(`exec 3>.git/config.lock; cat .git/config >&3; printf '[user]\nname = Unit\n' >&3; mv .git/config.lock .git/config; printf '[core]\npager = true\n' >&3`)
		if said := s.end(0); !strings.Contains(said, "core.pager") {
			t.Errorf("the key is not named: %s", said)
		}
		wantText(t, "the settings", r.Host("git config --get-regexp 'pager|url|main.remote|user'; find . ../remote.git -name '*.lock'"),
			"remote.origin.url ../remote.git\nbranch.main.remote origin\nuser.name Unit\n")
	})
}

func TestHooksAndConfigInTheWorkTree(t *testing.T) {
	r := mountsRig(t, firstCommit+`mkdir scripts hooks; touch scripts/check scripts/free; ln -s ../../scripts/check .git/hooks/pre-commit
		printf '[core]\nhooksPath = hooks\n' >shared.conf; git config include.path ../shared.conf; git config --add include.path ../local.conf`)
	s := startLiveShell(r)
	s.refused("echo >scripts/check", "mv scripts s", "echo >shared.conf", "touch hooks/pre-push", "echo >local.conf")
	s.must("echo >scripts/free")
	hostReplaces(r, "mkdir later; git config core.hooksPath later")
	s.refused("touch later/pre-push")
	s.end(0)
}

func TestMissingHooksDirectoryWarns(t *testing.T) {
	r := mountsRig(t, firstCommit+"mkdir .husky; git config core.hooksPath .husky/_")
	r.Shell("true").Want(0, "core.hooksPath", `"npx husky" on the host`)
}

func TestNewRepositoriesKeepWorking(t *testing.T) {
	r := mountsRig(t, firstCommit+"mkdir docs; touch docs/guide")
	r.Shell("git clone -q . clone && cd clone && git config user.name Unit && git commit -q --allow-empty -m second").Want(0)
	wantText(t, "the clone", r.Read("clone/AGENTS.md"), "keep\n")

	s := startLiveShell(r)
	s.must("git init -q new && git -C new config user.name Unit && cp -r new copy && git -C copy status && rm -rf copy")
	s.must("git init -q docs; mkdir node_modules plain plain/hooks; git init -q --bare node_modules/g; echo true >plain/hooks/post-commit; mkdir plain/refs plain/objects")
	s.refused("echo true >new/.git/hooks/pre-commit", "git -C new config core.pager true", "echo planted >docs/AGENTS.md",
		"echo true >node_modules/g/hooks/post-commit", "cp new/.git/HEAD plain", "mkdir x; mv plain x/.git")
	s.end(0)
	wantText(t, "what stays", r.Host("cd new; git status --porcelain; git config user.name; ! git config core.pager"), "Unit\n")
}

func TestSubmodulesWhereNoWalkGoes(t *testing.T) {
	r := mountsRig(t, firstCommit+`git init -q vendor/listed; printf '[submodule "l"]\npath = vendor/listed\n' >.gitmodules
		git init -q vendor/old; git -C vendor/old config core.pager true`)
	s := startLiveShell(r)
	s.must("git init -q vendor/x && git -C vendor/x commit -q --allow-empty -m x && git add vendor/x")
	s.refused("touch vendor/listed/.git/hooks/x", "touch vendor/old/.git/hooks/x", "git -C vendor/x config core.fsmonitor true")
	s.end(0)
}

func TestRulesBindInTheUnitsOwnWorktree(t *testing.T) {
	rootedAndRootless(t, "mkdir migrations; echo keep >migrations/1.sql;"+firstCommit, func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--protect", "**/migrations")
		s.must("git worktree add -q w && git clone -q . c && echo mine >c/AGENTS.md && git worktree add -q gone && git worktree remove gone")
		s.refused("echo >>w/migrations/1.sql", "touch w/migrations/2.sql", "echo >>w/AGENTS.md", "echo >x; mv x w/AGENTS.md", "echo >>c/migrations/1.sql")
		s.must("cd w; rm migrations/1.sql; git commit -qam gone")
		s.end(123)
		if paths := eventPaths(r, audit.PathCommitted); paths != "migrations/1.sql" {
			t.Errorf("committed: %s", paths)
		}
		if paths := eventPaths(r, audit.WriteBlocked); strings.Contains(paths, ".git") {
			t.Errorf("blocked: %s", paths)
		}
	})
}

func TestAUnitMaySetItsOwnWorktreeAside(t *testing.T) {
	r := mountsRig(t, firstCommit+"git worktree add -q ../hosts")
	r.Shell(`set -e; for to in $(yes .git/worktrees/old .git/old | head -40); do git worktree add -q --detach x; rm -rf x; mv .git/worktrees/x $to; rm -r $to; done`,
		"--fail-on", "blocked").Want(0)
	s := startLiveShell(r)
	s.must("mkdir planted")
	s.refused("mv .git/worktrees/hosts .git/worktrees/old", "mv planted .git/worktrees/new")
	s.end(0)
}
