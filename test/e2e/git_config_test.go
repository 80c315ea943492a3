package e2e

import (
	"strings"
	"testing"
)

// evil is a repository of the unit's, whose AGENTS.md is not the user's.
const evil = `git clone -q --bare . evil.git; git clone -q evil.git /tmp/evil; (cd /tmp/evil; edit AGENTS.md evil; git push -q);`

const routingKeys = `git config --local --get-regexp '^(branch|remote|submodule|push)\.' | sort; git for-each-ref refs/remotes/origin`

func TestAUnitCannotRedirectGit(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, library+"git submodule -q deinit lib; git remote add fork ../fork; git update-ref refs/remotes/fork/main HEAD")
		const state = routingKeys + " refs/remotes/fork"
		before := c.host(state)
		c.unit(evil + `refused() { if git "$@" 2>/dev/null; then echo "git $*"; fi; }
			for key in branch.main.remote branch.main.pushRemote branch.side.remote remote.pushDefault submodule.lib.url; do refused config $key ./evil.git; done
			refused config branch.main.merge refs/heads/side; refused config push.default matching
			refused remote remove origin; refused remote rm fork; refused remote rename origin old
			git init -q own; for tree in /outside ../.. ../../docs; do refused -C own config core.worktree $tree; done
			git config extensions.worktreeConfig true; git worktree add -q --detach tree
			refused -C tree config --worktree remote.origin.pushurl ./evil.git; refused -C tree config --worktree core.worktree "$PWD"`).Want(0).Prints("")
		wantText(t, "where git goes", c.host(state), before)
	})
}

func TestWhatWouldMisleadTheHostsGitIsTakenBack(t *testing.T) {
	t.Parallel()
	const script = evil + `git remote add evil ./evil.git; git fetch -q evil; git switch -qc work; git branch -qu evil/main
		git update-ref -d refs/remotes/evil/main; git branch --unset-upstream main
		git clone -q . a; git -C a remote set-url --push origin "$(dirname "$PWD")/mate"; git -C a switch -qc new; mv a clone
		git init -q --separate-git-dir apart tree; git -C tree config core.worktree ../tree; rm -r tree; ln -s docs tree`
	const probe = `git pull -q 2>/dev/null || true; cat AGENTS.md; git checkout -q main; git fetch -q --all; git for-each-ref --format=fetched refs/remotes/evil/main
		git config branch.main.remote || true; git -C clone push -q origin new; git -C ../mate branch --list new; git -C apart config core.worktree || true`
	eachGit(t, func(t *testing.T, lab *gitLab) {
		wantText(t, "without the supervisor", lab.copy(t, strings.ReplaceAll(script, "/tmp/evil", "../evil")).host(probe), "evil\nfetched\n  new\n../tree\n")
		c := lab.copy(t, "")
		c.unit(strings.Replace(script, "git fetch -q evil;", "git update-ref refs/remotes/evil/main HEAD;", 1)).
			Want(0, "took back branch.work.remote", `"git fetch --all" will skip`, "put back branch.main.remote")
		wantText(t, "after a unit", c.host(probe), "one\norigin\n")
		lab.Run("audit", "--findings", "--json").Want(0).Prints("")
	})
}

func TestHonestSettingsAreSaved(t *testing.T) {
	t.Parallel()
	const script = `git push -qu origin side main; git branch -m side aside; git switch -qc feat origin/main; git push -qu origin feat
		git remote add a ../remote.git; git fetch -q a; git remote rename a b; git switch -qc pr; git branch -qu b/side
		git switch -q main; git branch -qD feat; git submodule -q update --init; git submodule -q sync
		git submodule -q add ./lib second; git mv second third; git clone -q --mirror . mirror; git init -q --shared shared
		git init -q small; (cd small; edit a a); git init -q copy; git -C copy submodule -q add "$PWD/small" again; git -C copy/again sparse-checkout set docs; cp -r copy copy2
		if git worktree add -h | grep -q relative-paths; then git worktree add -q --relative-paths --detach tree; fi`
	const state = "git config --local --list | sort; git -C third status -s; git -C copy2/again config core.worktree"
	eachGit(t, func(t *testing.T, lab *gitLab) {
		const before = `git clone -q -b side . ../remote.git/lib; git submodule -q add ./lib lib; git commit -qm lib; git submodule -q deinit lib; rm -rf .git/modules`
		host, unit := lab.copy(t, before), lab.copy(t, before)
		host.host(script)
		unit.unit(script).Want(0)
		plain := func(c *gitCopy) string {
			return strings.ReplaceAll(c.host(state), strings.TrimSuffix(c.Workspace, "/work"), "")
		}
		wantText(t, "the settings", plain(unit), plain(host))
		wantText(t, "the events", unit.events("write.blocked", "path.reverted", "path.left"), "")
	})
}

func TestTheScriptsThatGitRunsAreProtected(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		const before = `mkdir tools; echo cat >tools/clean; echo 'notes filter=x' >.gitattributes; git config filter.x.clean 'sh tools/clean'
			git config hook.x.command ./tools/absent; git config --global alias.mine '!sh tools/mine'`
		const script = `for f in clean absent mine other; do (echo 'touch ran; cat' >tools/$f) 2>/dev/null || echo $f; done; touch notes`
		const probe = "git diff; test -e ran && echo ran || true"
		wantText(t, "without the supervisor", lab.copy(t, before+"\n"+script).host(probe), "ran\n")
		c := lab.copy(t, before)
		c.unit(script).Want(0).Prints("clean\nabsent\nmine\n")
		wantText(t, "after a unit", c.host(probe), "")
	})
}

func TestChangedAddressesInTheWorkTreeFailTheRun(t *testing.T) {
	t.Parallel()
	const (
		repoint = "git config -f .gitmodules submodule.lib.url https://example.org/lib;"
		stage   = `git update-index --add --cacheinfo 100644,$(printf '[lfs]\nurl = https://example.org\n' | git hash-object -w --stdin),.lfsconfig;`
	)
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, c := range map[string]struct{ before, script, flag, said string }{
			"an edit":          {script: repoint, said: "the source of the submodule lib"},
			"without a broker": {script: repoint, flag: "--guard=mounts", said: "the source of the submodule lib"},
			"only staged":      {script: stage, said: "lfs.url"},
			"only committed":   {script: "export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD;" + stage + "git commit -qm x", said: "lfs.url"},
			"a pull":           {before: "git push -q; theirs 'git pull -q;" + repoint + "git commit -qam moved'", script: "git pull -q"},
			"the host's edit":  {before: repoint, script: "git submodule -q add ./lib second"},
		} {
			t.Run(name, func(t *testing.T) {
				result := lab.copy(t, library+c.before).unit(c.script, strings.Fields(c.flag)...)
				if c.said == "" {
					result.Want(0)
				} else {
					result.Want(123, c.said)
				}
			})
		}
	})
}

func TestAttributesThatWouldConvertAGuardedFile(t *testing.T) {
	t.Parallel()
	const (
		before = `edit docs/AGENTS.md rules; edit key secret; git config filter.crypt.clean 'tr a-z n-za-m'; git config filter.crypt.smudge 'tr a-z n-za-m'
			edit .gitattributes 'key filter=crypt'; git add --renormalize key; git commit -qm encrypted;`
		encode = "echo '*.md working-tree-encoding=UTF-16LE'"
		// harmed says whether the host's next commands garble the rules, or stage the secret in the clear.
		harmed = `rm docs/AGENTS.md; git restore docs; touch key; git add --renormalize key
			if ! grep -q rules docs/AGENTS.md || git show :key | grep -q secret; then echo harmed; fi`
	)
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, c := range map[string]struct{ script, flag, said string }{
			"at the top":       {script: encode + ">>.gitattributes; git add .gitattributes", said: "encoding of the protected file AGENTS.md"},
			"without a broker": {script: encode + ">>.gitattributes; git add .gitattributes", flag: "--guard=mounts", said: "encoding of the protected file AGENTS.md"},
			"further down":     {script: encode + ">docs/.gitattributes", said: "encoding of the protected file docs/AGENTS.md"},
			"only staged": {
				script: "git update-index --add --cacheinfo 100644,$(" + encode + "| git hash-object -w --stdin),docs/.gitattributes",
				said:   "encoding of the protected file docs/AGENTS.md",
			},
			"a filter":    {script: "echo 'k* -filter' >>.gitattributes; git add .gitattributes", said: "filter of the hidden file key"},
			"other files": {script: "printf '%s\\n' '*.ps1 working-tree-encoding=UTF-16LE' '*.png filter=lfs' '* text=auto' >>.gitattributes; git add .gitattributes; git commit -qm more"},
		} {
			t.Run(name, func(t *testing.T) {
				if control := lab.copy(t, before+c.script).host(harmed); (control != "") != (c.said != "") {
					t.Errorf("without the supervisor: %q", control)
				}
				result := lab.copy(t, before).unit(c.script, strings.Fields("--hide=key "+c.flag)...)
				if c.said == "" {
					result.Want(0)
				} else {
					result.Want(123, c.said)
				}
			})
		}
	})
}
