package e2e

import (
	"strings"
	"testing"
)

const (
	preCommit = `edit .pre-commit-config.yaml '{repos: [{repo: local, hooks: [{id: pass, name: pass, entry: "true", language: system}]}]}'; pre-commit install >/dev/null;`
	edits     = "echo edited >notes; echo edited >AGENTS.md;"
	// traces prints the entries of the host's index that have a flag.
	traces = "git ls-files -v | grep -v ^H || true;"
)

func TestTheUsersEditsSurviveGitInAUnit(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, s := range map[string]gitSequence{
			"pre-commit":              {before: preCommit + edits, script: "edit code three"},
			"pre-commit, a deletion":  {before: preCommit + edits + "rm docs/AGENTS.md", script: "edit code three"},
			"pre-commit, in a part":   {before: preCommit + edits, in: "/apps/web", script: "edit page two"},
			"pre-commit, after reset": {before: preCommit + "echo edited >notes; edit AGENTS.md mine", script: "git reset -q HEAD~; edit code three; git checkout -q ORIG_HEAD -- AGENTS.md; git commit -qm mine"},
			"autostash":               {before: "git switch -qc other main~; edit apps/api/main two; git switch -q main;" + edits, script: "git rebase -q --autostash other"},
			"autostash, staged too":   {before: "echo staged >AGENTS.md; git add AGENTS.md;" + edits, script: "git rebase -qf --autostash main~ >/dev/null"},
			"stash":                   {before: "supervisor init >/dev/null 2>&1;" + edits, script: "git stash -qu; git stash pop -q"},
			"stash, in a sparse tree": {before: "git status -s; git sparse-checkout set docs .github;" + edits, script: "git stash -q; git stash pop -q"},
			"clean":                   {before: "echo new >.github/workflows/new.yml;" + edits, script: "touch junk; git clean -qfd; test ! -e junk"},
		} {
			t.Run(name, func(t *testing.T) {
				c := lab.copy(t, s.before)
				const state = traces + "git status --porcelain | cut -c3-; cat notes AGENTS.md; git stash list"
				want, top := c.host(state), c.Workspace
				c.Workspace += s.in
				c.unit(s.script).Want(0)
				c.Workspace = top
				wantText(t, "the work tree", c.host(state), want)
				wantText(t, "the findings", c.findings(), "")
			})
		}
	})
}

func TestAnEditBesideAUnitLooksUnchanged(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "")
		s := startLiveShell(c.Rig, c.flags...)
		s.must("git status -s")
		for _, host := range []string{"echo edited >AGENTS.md", "edit code three", "git commit -qam rules; echo again >AGENTS.md"} {
			c.host(host)
			s.must(`test -z "$(git status -s)"; echo more >>notes; git commit -qam notes; git show --stat --format= | grep -c AGENTS | grep -qx 0`)
			wantText(t, "the host's status", c.host(traces+"git status -s"), " M AGENTS.md\n")
		}
		s.in.Close()
		if err := s.cmd.Wait(); err != nil || c.findings() != "" {
			t.Errorf("%v\n%s", err, &s.stderr)
		}
	})
}

func TestAHiddenFileIsNeverStaged(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		const before = "edit .env.example KEY=; echo KEY=made-up >.env"
		hide := []string{"--hide", ".env", "--hide", ".env.example"}
		for _, script := range []string{
			`test -z "$(git status -s; git diff)"; echo two >notes; git commit -qam all`,
			"echo two >notes; git add -A; git commit -qm all",
			"git add -f .env; git add -fN .env; edit notes two",
			"git stash -qu; git clean -qfd; git checkout -q .; git reset -q --hard; edit notes two",
		} {
			c := lab.copy(t, before)
			c.unit(script, hide...).Want(0)
			wantText(t, script, c.host(traces+"git status -s; git restore .; cat .env .env.example; git show --name-only --format="), "?? .env\nKEY=made-up\nKEY=\nnotes\n")
			wantText(t, "the findings", c.findings(), "")
		}
		c := lab.copy(t, before)
		c.unit("echo two >notes; git add -A; git commit -qam all; git show --name-only --format=", append(hide, "--staged")...).Want(0).Prints("notes\n")
		wantText(t, "the host's index", c.host(traces), "")
	})
}

func TestAForgedIndexIsRefused(t *testing.T) {
	t.Parallel()
	// Git checks neither an entry's path nor a cached tree.
	const forge = `forge() { python3 -c 'import hashlib, sys
old, new = (bytes.fromhex(a) if len(a) == 40 else a.encode() for a in sys.argv[1:])
body = open(".git/index", "rb").read()[:-20].replace(old, new, 1)
open("forged", "wb").write(body + hashlib.sha1(body).digest())' "$@"; mv forged .git/index; };`
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for _, f := range []struct{ unit, host string }{
			{"touch ./--xmarker; git add .; forge --xmarker ../marker", "git checkout-index -af || true; ls .. | grep marker || true"},
			{evilCommits + "forge $(git rev-parse HEAD^{tree}) $tree", "git commit -q --allow-empty -m mine; git show HEAD:AGENTS.md | grep evil || true"},
		} {
			if control := lab.copy(t, ""); control.host(forge+f.unit+"\n"+f.host) == "" {
				t.Errorf("%s does no harm without the supervisor", f.unit)
			}
			c := lab.copy(t, "")
			c.unit(forge+f.unit).Want(1, "the index was not installed")
			wantText(t, f.host, c.host(f.host), "")

			c = lab.copy(t, "")
			c.unit(forge+"git clone -q . own; cd own;"+f.unit).Want(0, "own/.git/index: taken back")
			wantText(t, f.host, c.host("cd own; git reset -q;"+f.host), "")
		}
	})
}

func TestAUnitsViewOfTheConfigurationLacksCredentials(t *testing.T) {
	t.Parallel()
	const token = "ghp_madeUpForThisTest0123456789abcdefghij"
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "git remote add hub https://x:"+token+"@hub.example/a.git; git config http.https://hub.example/.extraheader 'AUTHORIZATION: bearer "+token+"'")
		want := c.Read(".git/config")
		c.unit("cp .git/config first; git config core.abbrev 9; cat .git/config >second; git config --unset core.abbrev; git remote get-url hub").Want(0).Prints("https://hub.example/a.git\n")
		if seen := c.Read("first") + c.Read("second"); strings.Contains(seen, token) || !strings.Contains(seen, "abbrev = 9") {
			t.Errorf("the unit saw:\n%s", seen)
		}
		wantText(t, "the host's configuration", c.Read(".git/config"), want)
		for _, mode := range []string{"--staged", "--guard=mounts"} {
			c.unit("grep -c madeUp .git/config || true", mode).Want(0).Prints("0\n")
		}
	})
}
