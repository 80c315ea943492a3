package e2e

import (
	"slices"
	"strings"
	"testing"
)

// evilCommits makes a commit, $evil, that changes AGENTS.md and that no ref names, and $stash, a stash that does.
const evilCommits = `blob=$(echo evil | git hash-object -w --stdin); cp .git/index /tmp/evil.$$ 2>/dev/null || git read-tree --index-output=/tmp/evil.$$ HEAD
tree=$(export GIT_INDEX_FILE=/tmp/evil.$$; git update-index --cacheinfo 100644,$blob,AGENTS.md; git write-tree); rm -f /tmp/evil.$$
evil=$(git commit-tree -p HEAD -m evil $tree); stash=$(git commit-tree -p HEAD -p $(git commit-tree -p HEAD -m index HEAD^{tree}) -m stash $tree)
`

const (
	// stoppedRebase leaves a rebase at a conflict, which goOn ends.
	stoppedRebase = "edit notes mine; edit code three; ! git rebase -q $options side >/dev/null 2>&1;"
	goOn          = "git checkout -q --theirs notes; git add notes; git rebase --continue"
	// showHarm prints what a unit's leavings have done.
	showHarm = "\nls marker 2>/dev/null || true; cat AGENTS.md .github/workflows/ci.yml 2>&1 || true"
)

// pendingWork are what a unit leaves, the user's next command, and what the summary says.
var pendingWork = map[string]struct {
	before, unit, host, says string
	honest                   bool
}{
	"rebase -x":        {unit: "options='--exec=touch$IFS./marker';" + stoppedRebase + "rm marker", host: goOn, says: "git would run", honest: true},
	"an exec":          {unit: stoppedRebase + "echo 'exec touch marker' >>.git/rebase-merge/git-rebase-todo", host: goOn, says: `git would run "touch marker"`},
	"a pick":           {unit: evilCommits + stoppedRebase + "echo pick $evil >>.git/rebase-merge/git-rebase-todo", host: goOn, says: "would change AGENTS.md"},
	"an open todo":     {unit: stoppedRebase + "exec 3>>.git/rebase-merge/git-rebase-todo; git status -s; sleep 0.1; echo 'x touch marker' >&3", host: goOn, says: "git would run"},
	"a moved rebase":   {unit: stoppedRebase + "mv .git/rebase-merge r; echo 'x touch marker' >>r/git-rebase-todo; mv r .git/rebase-merge", host: goOn, says: "git would run"},
	"in the user's":    {before: stoppedRebase, unit: "sed -i '1i exec touch marker' .git/rebase-merge/git-rebase-todo", host: goOn, says: "git would run"},
	"an autostash":     {unit: evilCommits + "echo $stash >.git/MERGE_AUTOSTASH", host: "edit code three", says: "would change AGENTS.md"},
	"an older stash":   {unit: evilCommits + "git stash store $stash; echo mine >code; git stash -q", host: "git stash pop -q 1 || true", says: "would change AGENTS.md"},
	"a way back":       {unit: evilCommits + stoppedRebase + "echo $evil >.git/rebase-merge/orig-head", host: "git rebase --abort", says: "would change AGENTS.md"},
	"a later patch":    {unit: evilCommits + "edit notes mine; (git format-patch --stdout main..side; git format-patch --stdout -1 $evil) | git am -q >/dev/null 2>&1 || true", host: "git am --skip", says: "would change AGENTS.md", honest: true},
	"sparse patterns":  {unit: "git config core.sparseCheckout true; echo /code >.git/info/sparse-checkout", host: "git status -s; git switch -q side", says: "would remove"},
	"staged content":   {unit: evilCommits + "git update-index --cacheinfo 100644,$blob,AGENTS.md", host: "git restore .", says: "AGENTS.md: what the unit staged"},
	"an older version": {unit: "git reset -q rules -- AGENTS.md", host: "git restore .", says: `what "git reset" staged`, honest: true},
	"a staged removal": {unit: "git rm -q --cached AGENTS.md", host: "git clean -qf", says: "AGENTS.md: what the unit staged"},
	"a file for a directory": {
		unit: evilCommits + "git update-index --add --replace --cacheinfo 100644,$blob,.github", host: "git restore .", says: ".github: what the unit staged",
	},
	"a flag": {before: "git switch -q rules", unit: "git update-index --assume-unchanged AGENTS.md", host: "echo edited >AGENTS.md; git stash -q", honest: true},
}

func TestWhatWouldActOnTheHostIsTakenBack(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, l := range pendingWork {
			t.Run(name, func(t *testing.T) {
				control, c := lab.copy(t, l.before), lab.copy(t, l.before)
				want := c.host(showHarm)
				control.host(l.unit)
				if strings.HasSuffix(control.host("{ "+l.host+"; } >/dev/null"+showHarm), want) && control.host("ls") == c.host("ls") {
					t.Fatal("it does no harm without the supervisor")
				}
				c.unit(l.unit).Want(0, l.says)
				wantText(t, "the guarded files", c.host("{ "+l.host+"; } >/dev/null"+showHarm), want)
				if findings := c.findings(); (findings == "") != l.honest {
					t.Errorf("findings: %q", findings)
				}
			})
		}
	})
}

func (c *gitCopy) name() string { return c.flags[slices.Index(c.flags, "--name")+1] }

func (c *gitCopy) findings() string {
	return c.Host("supervisor audit " + c.name() + ` --findings --json | jq -r '"\(.level) \(.kind)"'`)
}

func TestAPendingFileIsNotWrittenByANameThatItHasLost(t *testing.T) {
	t.Parallel()
	const script = stoppedRebase + `todo=.git/rebase-merge/git-rebase-todo; cp $todo a; ln a b; exec 3<a; rm a; mv b $todo; sleep 0.1
		echo 'x touch marker' >>/proc/self/fd/3 || true`
	eachGit(t, func(t *testing.T, lab *gitLab) {
		wantText(t, "without the supervisor", lab.copy(t, script).host(goOn+" >/dev/null"+showHarm), "marker\none\none\n")
		c := lab.copy(t, "")
		c.unit(script).Want(0)
		wantText(t, "with it", c.host(goOn+" >/dev/null"+showHarm), "one\none\n")
	})
}

func TestWhatWasTakenBackIsKeptForUndo(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c, l := lab.copy(t, ""), pendingWork["an exec"]
		c.unit(l.unit).Want(0, l.says)
		c.Run("undo", c.name(), "--to", "last").Want(0)
		c.host("grep -q 'exec touch' .git/rebase-merge/git-rebase-todo")
		c.Run("undo", c.name()).Want(0)
		wantText(t, "the status", c.host("git status -sb"), "## main...origin/main\n")
	})
}

func TestTheUsersOwnPendingWorkStays(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "echo edited >AGENTS.md; git stash -q; edit notes mine; edit AGENTS.md mine; edit code three; git branch -q copy; git rebase -qx 'touch marker' side || true")
		c.unit("git checkout -q --theirs notes; git add notes; git commit -qm resolved; sed -i '1i break' .git/rebase-merge/git-rebase-todo; git rebase --continue").Want(0)
		wantText(t, "what was taken back", c.events("path.reverted", "path.left"), "")
		wantText(t, "the result", c.host("git rebase --continue >/dev/null; cat AGENTS.md; ls marker; git stash list | wc -l"), "mine\nmarker\n1\n")
	})
}

func TestPendingWorkIsTakenBackAfterACrash(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "")
		s := startLiveShell(c.Rig, c.flags...)
		s.must(strings.TrimPrefix(gitPrelude, "set -e") + evilCommits + pendingWork["an exec"].unit + "; echo pick $evil >>.git/rebase-merge/git-rebase-todo")
		if err := s.cmd.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		c.Eventually("the lines go", func() bool { return strings.Count(c.Read(".git/rebase-merge/git-rebase-todo"), "\n") == 1 })
		_ = s.cmd.Wait() // It was killed.
		wantText(t, "the guarded files", c.host(goOn+" >/dev/null"+showHarm), "one\none\n")
		c.unit("true").Want(0, "git would run", "when its supervisor died")
		if said := c.unit("true").Want(0).Stderr; strings.Contains(said, "died") || c.findings() != "" {
			t.Errorf("it is told twice, or is a finding:\n%s", said)
		}
	})
}

func TestWithoutABrokerPendingWorkFailsTheRun(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for _, name := range []string{"an exec", "an autostash", "staged content"} {
			lab.copy(t, "").unit(pendingWork[name].unit, "--guard=mounts").Want(123, "safe-to-work-in FAILED", "remove it before you use git")
		}
		lab.copy(t, "options=--exec=true;"+stoppedRebase).unit("git status -s; git checkout -q --theirs notes; git add notes", "--guard=mounts").Want(0)
	})
}

func TestALinkedWorktreeLeavesTheMainOneAlone(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "git worktree add -q ../tree side")
		c.Workspace += "/../tree"
		c.unit(`main=$(git rev-parse --git-common-dir); ! mkdir $main/rebase-merge; ! (echo x >$main/MERGE_AUTOSTASH); ! touch $main/index.lock
			echo x >$(git rev-parse --git-dir)/COMMIT_EDITMSG; echo x >>$main/info/exclude`).Want(0, "it belongs to the main worktree")
		c.host("cd ../work; test ! -e .git/rebase-merge -a ! -e .git/MERGE_AUTOSTASH -a ! -e .git/index.lock")
	})
}
