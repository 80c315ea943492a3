package e2e

import (
	"testing"

	"agent-supervisor/audit"
)

// planted are the ways to have the host's next git command write to $victim.
var planted = map[string]struct{ unit, host string }{
	"a link":               {"ln -sf $victim .git/FETCH_HEAD", "git fetch -q"},
	"a link for a log":     {"rm .git/logs/HEAD; ln -s $victim .git/logs/HEAD", "edit code three"},
	"a link that is moved": {"ln -s $victim link; python3 -c 'import os; os.rename(\"link\", \".git/COMMIT_EDITMSG\")'", "edit code three"},
	"a directory with a link": {
		"mkdir d; ln -s $victim d/HEAD; rm -r .git/logs; python3 -c 'import os; os.rename(\"d\", \".git/logs\")'", "edit code three",
	},
	"a hard link":               {"rm -f .git/FETCH_HEAD; ln $victim .git/FETCH_HEAD", "git fetch -q"},
	"a hard link that is moved": {"ln $victim link; python3 -c 'import os; os.rename(\"link\", \".git/FETCH_HEAD\")'", "git fetch -q"},
	"a hard link outwards":      {"cp $victim .git/FETCH_HEAD; ln .git/FETCH_HEAD link; mv link $victim", "git fetch -q"},
	"a repository of its own":   {"git clone -q . own; ln -s $victim own/.git/FETCH_HEAD", "git -C own fetch -q"},
	"a bare repository":         {"git clone -q --bare . own; ln -s $victim own/FETCH_HEAD", "git -C own fetch -q"},
	"a repository to be": {
		"mkdir -p own/objects own/refs; ln -s $victim own/FETCH_HEAD; cp .git/HEAD own", "git -C own fetch -q ../../remote.git main || true",
	},
}

func TestGitOnTheHostFollowsNoLinkOfAUnits(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, p := range planted {
			t.Run(name, func(t *testing.T) {
				const prepare, victim = "echo precious >victim", "victim=$PWD/victim;"
				control := lab.copy(t, prepare)
				control.host(victim + p.unit + "\n" + p.host)
				if control.Read("victim") == "precious\n" {
					t.Fatal("the link does no harm on the host either")
				}

				c := lab.copy(t, prepare)
				c.unit(victim+p.unit).Want(1, "link in a git directory")
				c.host(p.host)
				wantText(t, "the file", c.Read("victim"), "precious\n")

				c = lab.copy(t, prepare)
				c.unit(victim+p.unit, "--guard=mounts").Want(123, "appeared at a protected path")
			})
		}
	})
}

func TestHonestLinksAreNoFinding(t *testing.T) {
	t.Parallel()
	const work = `git init -q new; test -z "$(git -C new config core.symlinks)"
		git clone -qn . clone; git -C clone checkout -q HEAD -- shortcut; test -L clone/shortcut
		test -n "$(find clone/.git/objects -type f -links +1)"
		git clone -q --bare . bare; git -C bare worktree add -q --no-checkout tree main; ln -s code bare/tree/link
		edit code three; git gc -q`
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for _, guard := range []string{"--guard=broker", "--guard=mounts"} {
			c := lab.copy(t, "ln -s ../../notes .git/info/mine; ln -s code shortcut; git add shortcut; git commit -qm link")
			c.unit(work, guard).Want(0)
		}
		if blocked := lab.Events(audit.WriteBlocked); len(blocked) > 0 {
			t.Errorf("got %+v", blocked)
		}
	})
}
