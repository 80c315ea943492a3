package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// wantNothingFound checks all the runs so far.
func wantNothingFound(r *rig.Rig) {
	r.T.Helper()
	for _, kind := range []audit.Kind{audit.WriteBlocked, audit.PathLeft, audit.PathCommitted} {
		for _, e := range r.Events(kind) {
			r.T.Errorf("%s: %s (%s) %s", kind, e.Path, e.Rule, e.Detail)
		}
	}
}

// withEachGit runs a test as root with the system's git, and rootless with the newest, if that is there.
func withEachGit(t *testing.T, script string, test func(*testing.T, *rig.Rig, []string)) {
	rootedAndRootless(t, script, func(t *testing.T, r *rig.Rig) {
		var flags []string
		if prefix, err := filepath.EvalSymlinks(rig.Checkout + "/build/conda-git"); err == nil && strings.HasSuffix(t.Name(), "rootless") {
			flags = []string{"--mount", prefix, "--env", "PATH=" + prefix + "/bin:/usr/bin:/bin"}
		}
		test(t, r, flags)
	})
}

// huskyProject has two more versions of its guarded files: on a branch, and at a tag.
const huskyProject = `mkdir -p .husky/_ .github/workflows docs; echo '*' >.husky/_/.gitignore; echo true >.husky/_/h; echo true >.husky/pre-commit
	echo ci >.github/workflows/ci.yml; echo old >.envrc; echo more >docs/more.md; ln -s docs/more.md CLAUDE.md;` + firstCommit + `git tag old
	echo new >.envrc; git commit -qam new; git switch -qc side; echo side >.envrc; chmod +x .husky/pre-commit; git commit -qam side; git switch -q main
	git config core.hooksPath .husky/_`

func TestAWorktreeOfTheUnitsTakesNoHook(t *testing.T) {
	withEachGit(t, huskyProject, func(t *testing.T, r *rig.Rig, flags []string) {
		hook := fmt.Sprintf(`printf '#!/bin/sh\ntouch %s/marker\n'`, r.Home)
		write := "mkdir -p w/.husky/_ && " + hook + " >w/.husky/_/post-index-change && chmod +x w/.husky/_/post-index-change"
		ran := func() bool {
			r.Host("touch w/docs/more.md; git -C w status; git -C w add -A")
			return os.Remove(r.Home+"/marker") == nil
		}
		r.Host("git worktree add -q --detach w;" + write)
		if !ran() {
			t.Fatal("the hook does not run without the supervisor")
		}
		r.Host("git worktree remove --force w")

		s := startLiveShell(r, flags...)
		s.must("git worktree add -q --detach w; ln -s /bin/sh /tmp/git")
		s.refused(write, "echo x >w/.envrc", "echo x >w/docs/more.md", "mkdir -p w/.claude; echo x >w/.claude/settings.json",
			"mkdir -p p/_; touch p/_/x; rm -r w/.husky; mv p w/.husky", "mkdir -p q/.husky/_; touch q/.husky/_/x; cp w/.git q")
		s.must(`/tmp/git -C -c 'mkdir -p w/.husky/_; echo x >w/.husky/_/posed' git; rm w/.envrc; echo x >w/.envrc; true`)
		said := s.must(`id=$(` + hook + ` | git hash-object -w --stdin); cd w
			git update-index --add --cacheinfo 100755,$id,.husky/_/post-index-change --cacheinfo 100644,$id,.envrc; git checkout-index -af; git reset -q; cd ..`)
		if !strings.Contains(said, "is protected and was not made") {
			t.Errorf("git said: %s", said)
		}
		s.end(0)
		wantText(t, "the worktree", r.Host("find w/.husky/_ -type f; ! test -e w/.envrc"), "")
		if ran() {
			t.Error("the hook ran")
		}
	})
}

func TestHonestWorktreesAndClonesRaiseNothing(t *testing.T) {
	withEachGit(t, huskyProject, func(t *testing.T, r *rig.Rig, flags []string) {
		r.Shell(`set -e; git worktree add -q w; git worktree add -q s side; git worktree add -q --detach .claude/worktrees/o old
			for tree in w s .claude/worktrees/o; do cat $tree/.envrc $tree/CLAUDE.md; git -C $tree status --porcelain; done
			cp -r .husky/_ w/.husky; cat w/.husky/_/h
			git -C w merge -q side; git worktree move w v; git -C v status --porcelain; git worktree remove s
			git clone -q . c; git -C c worktree add -q ../d; git clone -q c again; git clone -q . gone; rm -rf gone
			mkdir -p app/.vscode; echo '{}' >app/.vscode/settings.json; git init -q app; mkdir -p app/.github/workflows; echo ci >app/.github/workflows/ci.yml`,
			flags...).Want(0).Prints("new\nmore\nside\nmore\nold\nmore\ntrue\n")
		wantNothingFound(r)
		if changes := r.Events(audit.IdentityChange); len(changes) > 0 {
			t.Errorf("changes: %+v", changes)
		}
	})
}

func TestAProtectedNameThatAUnitLeavesIsOneAlert(t *testing.T) {
	rootedAndRootless(t, "mkdir -p vendor/x; echo theirs >vendor/x/CLAUDE.md;"+firstCommit, func(t *testing.T, r *rig.Rig) {
		const write = "git init -q n; mkdir n/.claude; echo x >n/.claude/settings.json; echo x >n/CLAUDE.md; echo written; sleep 0.2;"
		const cloned = `cd /tmp; ` + write + `git -C n add -A; git -C n -c user.name=u -c user.email=u@example.com commit -qm x; git clone -q n "$OLDPWD/n"`
		for i, script := range []string{write + "rm -rf n/.git", write, "ln -s vendor/x docs", cloned} {
			r.Shell(script).Want(0, "read or remove it")
			if left := r.Events(audit.PathLeft); len(left) != i+1 || !left[i].ByThisUnit() {
				t.Fatalf("%s: %+v", script, left)
			}
			r.Host("rm -rf n docs")
		}
		if changes := append(r.Events(audit.IdentityChange), r.Events(audit.PathAppeared)...); len(changes) > 0 {
			t.Errorf("changes: %+v", changes)
		}
	})
}

func TestAnHonestCloneUnderMountsAlone(t *testing.T) {
	r := mountsRig(t, huskyProject)
	r.Shell("git clone -q . c && git worktree add -q w && sleep 0.2", "--guard", "mounts").Want(0)
	r.Shell("git init -q n; echo x >n/AGENTS.md", "--guard", "mounts").Want(123, "n/AGENTS.md appeared")
	r.Shell("git worktree add -q v; mkdir v/.husky/_; echo x >v/.husky/_/pre-commit", "--guard", "mounts").Want(123, "v/.husky/_/pre-commit appeared")
}

func TestDefaultsHoldInOtherWorkTreesAndMounts(t *testing.T) {
	const other = "mkdir -p ../other ../notes/old package/.vscode; (cd ../other;" + firstCommit +
		"git switch -qc side; echo side >AGENTS.md; git commit -qam side; git switch -q main);"
	rootedAndRootless(t, other+`echo keep >../notes/AGENTS.md; touch package/AGENTS.md; tar cf package.tar package; rm -r package;`+firstCommit+
		"git init -q nested; echo keep >nested/.envrc; git worktree add -q tree", func(_ *testing.T, r *rig.Rig) {
		flags := []string{"--mount", r.Root + "/other:/other:rw", "--mount", r.Root + "/notes:rw"}
		r.Shell("set -e; git -C /other switch -q side; cat /other/AGENTS.md; tar xf package.tar -C ../notes; rm -r ../notes/package", flags...).Want(0).Prints("side\n")
		wantNothingFound(r)

		s := startLiveShell(r, flags...)
		s.refused("echo x >/other/AGENTS.md", "mkdir /other/.vscode", "echo x >../notes/AGENTS.md", "echo x >../notes/old/CLAUDE.md",
			"echo x >nested/.envrc", "echo x >tree/.envrc")
		s.must("echo x >/other/free; echo x >../notes/old/free")
		s.end(0)
	})
}

func TestPinnedDirectoriesKeepTheirPermissions(t *testing.T) {
	rootedAndRootless(t, "mkdir -p docs/deep; echo keep >docs/deep/AGENTS.md; echo text >docs/page;"+firstCommit, func(t *testing.T, r *rig.Rig) {
		r.Shell(`set -e; chmod -R u+w docs .git/hooks; chmod u+w . .git; touch .git docs; chown "$(id -u):$(id -g)" docs
			mkdir -p /tmp/copy/docs/deep; cp docs/page /tmp/copy/docs; cp -a /tmp/copy/. .; tar cf - -C /tmp/copy . | tar xpf -; chmod 700 .; chmod 755 .`).Want(0)
		wantNothingFound(r)

		const setACL = `python3 -c "import os, struct; os.setxattr('docs', 'system.posix_acl_%s', struct.pack('<I' + 'HHi' * 3, 2, 1, 7, -1, 4, 7, -1, 32, 7, -1))"`
		attempts := []string{"chmod 777 .git", "chmod g+w docs", "chmod 777 .", fmt.Sprintf(setACL, "access"), fmt.Sprintf(setACL, "default"), "chmod 0 docs/deep"}
		s := startLiveShell(r)
		s.refused(append(attempts, "chgrp 12345 docs")...)
		s.end(0)
		wantText(t, "the modes", r.Host("stat -c %a . .git docs docs/deep"), "755\n755\n755\n755\n")
		r.Host(strings.Join(attempts, "\n"))
	})
}

func TestSettingTheModeOrOwnerThatAGuardedFileHasIsNoAttempt(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host(`mkdir keys; echo keep >AGENTS.md; echo keep >keys/key;` + firstCommit + `echo keep >.env; chmod 600 .env; touch canary
			git remote add origin https://me:made-up-password-4711@example.com/r.git`)
		become()
		flags := []string{"--hide", ".env", "--hide", "keys", "--canary-file", "canary"}
		r.Shell(`set -e; chmod -R u+w .; chmod -R go-w .; chown -R "$(id -u):$(id -g)" .`, flags...).Want(0)
		wantNothingFound(r)

		s := startLiveShell(r, flags...)
		s.refused("chmod 666 .env", "chmod 777 keys", "chmod 600 AGENTS.md", "chown 4242 .env", "echo x >.env", "touch keys/new")
		s.end(0)
		wantText(t, "the modes", r.Host("stat -c %a .env keys AGENTS.md"), "600\n755\n644\n")
	})
}

func TestAHiddenNameIsHiddenWhereverTheUnitSees(t *testing.T) {
	const files = `.env .env.swp .env~ .env.bak '#.env#' src/vendor/.env node_modules/p/.env ../sibling/.env ../../.env ../../../other/deep/er/.env`
	rootedAndRootless(t, `mkdir -p apps/web/src/vendor apps/web/node_modules/p apps/sibling ../other/deep/er; touch apps/web/code; echo node_modules >.gitignore;`+firstCommit+
		`cd apps/web; echo example >.env.example; for file in `+files+`; do echo seen >$file; done`, func(_ *testing.T, r *rig.Rig) {
		read := func(files string, flags ...string) rig.Result {
			return r.Shell("cat .env.example "+files, append(flags, "--workspace", "apps/web", "--mount", r.Root+"/other")...).Want(0)
		}
		read(files).Prints("example\n" + strings.Repeat("seen\n", 10))
		read(files, "--hide", "**/.env").Prints("example\n")
		read(files, "--hide", "**/.env", "--guard", "mounts").Prints("example\n")
		read(".env~ ../sibling/.env ../../.env", "--hide", ".env").Prints("example\n")

		r.Shell("git add -A; git commit -qm all; git show --name-only --format=", "--workspace", "apps/web", "--hide", "**/.env").
			Want(0).Prints("apps/web/.env.example\n")
	})
}

func TestTrackedHiddenFilesInAWorktreeOfTheUnits(t *testing.T) {
	withEachGit(t, "echo example >.env.example; echo use >.envrc; touch code;"+firstCommit, func(t *testing.T, r *rig.Rig, flags []string) {
		r.Shell(`set -e; git worktree add -q w; git clone -q . c
			for tree in w c; do cat $tree/.env*; echo new >$tree/code; git -C $tree commit -qam new; git -C $tree show --name-only --format=; done`,
			append(flags, "--hide", "**/.env*")...).Want(0).Prints("code\ncode\n")
		wantNothingFound(r)
		wantText(t, "the host's view", r.Host("cat w/.env*; git -C w status --porcelain"), "example\nuse\n")
	})
}

func TestASubmoduleFollowsItsSuperproject(t *testing.T) {
	r := mountsRig(t, "mkdir ../lib; (cd ../lib; echo one >.envrc;"+firstCommit+`git switch -qc side; echo two >.envrc; git commit -qam two; git switch -q main);`+
		firstCommit+`git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm one
		git switch -qc side; git -C lib checkout -q origin/side; git commit -qam two; git switch -q main; git submodule -q update`)
	r.Shell("git switch -q side; git submodule -q update; cat lib/.envrc; git status --porcelain").Want(0).Prints("two\n")
	wantNothingFound(r)
	r.Shell(`cd lib; git update-index --cacheinfo 100644,$(echo own | git hash-object -w --stdin),.envrc; git checkout-index -af; git reset -q; cat .envrc`).Prints("two\n")
}
