package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// gitPrelude makes commit IDs repeatable. "edit PATH TEXT" commits a file, and
// "theirs SCRIPT" has a teammate push to the default branch.
const gitPrelude = `set -e
export GIT_AUTHOR_DATE='@1700000000 +0000' GIT_COMMITTER_DATE='@1700000000 +0000' GIT_EDITOR=true GIT_TEST_FSYNC=0
edit() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; git add "$1"; git commit -qm "$2"; }
theirs() (cd ../mate; eval "$1"; git push -q origin HEAD)
`

// gitProject is a clone, its remote and a teammate's clone. The branch "rules"
// changes, adds and deletes protected paths, and "side" leaves them alone.
const gitProject = `
mkdir -p ~/.config/git project; cd project
echo .env.local >~/.config/git/ignore; echo '*.txt text' >~/.config/git/attributes
git config --global alias.save '!git add -A && git commit -qm saved'; git config --global protocol.file.allow always
git config --global init.defaultBranch main; git config --global pull.rebase true; git lfs install --skip-repo
git init -q --bare remote.git; git init -q work; cd work; git remote add origin ../remote.git
mkdir -p .github/workflows docs apps/web apps/api
for f in AGENTS.md docs/AGENTS.md .github/workflows/ci.yml code notes apps/web/page apps/api/main; do echo one >$f; done
git add -A; git commit -qm first
git switch -qc rules; git rm -q docs/AGENTS.md; mkdir .vscode; echo new >.vscode/tasks.json; echo new >.envrc; chmod +x .envrc
ln -s AGENTS.md CLAUDE.md; git add -A; edit AGENTS.md two
git switch -qc side main; edit notes side; git switch -q main; edit code two
git push -qu origin main; git clone -q ../remote.git ../mate; git -C ../mate remote set-url origin ../remote.git
find .. -name '*.sample' -delete
`

// gitLab holds copies of gitProject for one user with one git.
type gitLab struct {
	*rig.Rig
	flags []string
}

// eachGit runs a test rootless with the system's git, and as root with a current one if that is installed.
func eachGit(t *testing.T, test func(t *testing.T, lab *gitLab)) {
	for _, name := range []string{"rootless", "root"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lab := &gitLab{Rig: rig.New(t)}
			if prefix, err := filepath.EvalSymlinks(rig.Checkout + "/build/conda-git"); name == "rootless" {
				lab.Unprivileged()
			} else if err == nil {
				path := "PATH=" + prefix + "/bin:/usr/bin:/bin"
				lab.Env[0] = strings.Replace(lab.Env[0], "=", "="+prefix+"/bin:", 1)
				lab.flags = []string{"--mount", prefix, "--env", path}
			}
			t.Log(lab.Host("git version"))
			lab.Host(gitPrelude + "cd ..;" + gitProject)
			test(t, lab)
		})
	}
}

// gitCopy is one copy of the project. Its workspace is the clone.
type gitCopy struct {
	*rig.Rig
	flags []string
}

func (lab *gitLab) copy(t *testing.T, before string) *gitCopy {
	r := *lab.Rig
	r.T = t
	dir := strings.TrimSpace(r.Host(`d=$(mktemp -d "$PWD/XXXXXX"); cp -a ../project/. "$d"; echo "$d"`))
	r.Workspace = dir + "/work"
	c := &gitCopy{&r, slices.Concat(lab.flags, []string{"--name", "u" + filepath.Base(dir), "--mount", dir + "/remote.git:rw"})}
	c.host(before)
	return c
}

func (c *gitCopy) host(script string) string {
	c.T.Helper()
	if strings.TrimSpace(script) == "" {
		return ""
	}
	return c.Host(gitPrelude + script)
}

func (c *gitCopy) unit(script string, flags ...string) rig.Result {
	c.T.Helper()
	return c.Shell(gitPrelude+script, slices.Concat(c.flags, flags)...)
}

// events prints the latest unit's events of these kinds, but for refusals that need no attention.
func (c *gitCopy) events(kinds ...string) string {
	c.T.Helper()
	args := []string{"audit", c.name(), "--json"}
	for _, kind := range kinds {
		args = append(args, "--kind", kind)
	}
	var events strings.Builder
	for line := range strings.Lines(c.Run(args...).Want(0).Stdout) {
		var e audit.Event
		rig.Must(c.T, json.Unmarshal([]byte(line), &e))
		if e.Kind != audit.WriteBlocked || e.Severity != audit.Info {
			fmt.Fprintln(&events, e.Kind, cmp.Or(e.Path, "null"), cmp.Or(e.Detail, "null"))
		}
	}
	return events.String()
}

// gitState prints all that a sequence may have changed.
const gitState = `cd "$(git rev-parse --show-toplevel)"; git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD
git status --porcelain --ignored; git ls-files --stage -v; git config --local --list | sort; git -C ../remote.git for-each-ref
find . -name .git -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort; (cd ../remote.git; find . -path './lfs/objects/*' -type f | sort)`

const (
	upstream = "theirs 'edit .github/workflows/ci.yml theirs; edit AGENTS.md theirs; edit notes theirs';"
	withLFS  = "git lfs track '*.bin' >/dev/null; git add -A; edit a.bin large;"
	library  = "git clone -q -b side . ../remote.git/lib; git submodule -q add ../remote.git/lib lib; git commit -qm lib;"
	husky    = `mkdir -p .husky/_ node_modules/husky; echo '*' >.husky/_/.gitignore; echo old >.husky/_/husky.sh; echo run >.husky/_/h; cp .husky/_/h node_modules/husky
		git config core.hooksPath .husky/_; cat >node_modules/husky/bin.js <<-'END'
		const f = require('fs'), {status} = require('child_process').spawnSync('git', ['config', 'core.hooksPath', '.husky/_'])
		f.rmSync('.husky/_/husky.sh', {force: true}); f.mkdirSync('.husky/_', {recursive: true}); f.writeFileSync('.husky/_/.gitignore', '*\n')
		f.copyFileSync(__dirname + '/h', '.husky/_/h'); f.writeFileSync('.husky/_/husky.sh', 'old\n'); process.exit(status)
		END`
)

// gitSequence is run after its "before", which is always the host's. "in" is the directory to start in.
type gitSequence struct{ before, in, script string }

var gitSequences = map[string]gitSequence{
	"global ignore":       {script: "echo x >.env.local; echo x >new; git add -A; git commit -qm new"},
	"alias and attribute": {script: `printf 'a\r\n' >a.txt; git save`},
	"autocrlf":            {before: "git config core.autocrlf true", script: "git switch -q rules"},
	"amend and reset":     {script: "edit code three; git commit -q --amend -m better; git reset -q --hard HEAD~2"},
	"tag and notes":       {script: "git tag -am one v1; git notes add -m note; git push -q --tags"},
	"gc":                  {script: "edit code three; git gc -q; git switch -q rules"},
	"bisect":              {script: "edit code three; edit code four; git bisect start HEAD HEAD~3 >/dev/null; git bisect run grep -q one code >/dev/null; git bisect reset"},
	"clean":               {script: "mkdir -p junk/x; touch junk/x/y docs/junk; git clean -qfd"},
	"move and remove":     {before: "edit docs/guide one", script: "git mv code apps/code; git rm -q notes docs/guide; git commit -qm tidy"},
	"patches":             {script: "git format-patch --stdout main..side | git am -q"},
	"conflict":            {script: "edit notes mine; ! git merge -q side >/dev/null; git checkout -q --theirs notes; git commit -qam merged"},

	"push -u":         {script: "git switch -qc feat; edit code three; git push -qu origin feat"},
	"tracking":        {before: "theirs 'git switch -qc feat; edit code theirs'", script: "git fetch -q; git switch -q feat"},
	"rename a branch": {script: "git branch -m trunk; git branch -m side aside"},
	"delete a branch": {script: "git merge -q side; git branch -qd side"},
	"remotes":         {script: "git remote add a ../x; git remote set-url a ../remote.git; git fetch -q a; git remote add b ../y; git remote remove b"},
	"settings":        {script: "git config user.name Unit; git config pull.ff only; git config --global color.ui never"},
	"sparse checkout": {script: "git sparse-checkout set apps/web docs .github .zed; git sparse-checkout disable"},
	"husky":           {before: husky, script: "node node_modules/husky/bin.js"},

	"switch":              {script: "git switch -q rules"},
	"switch and back":     {script: "git switch -q rules; cat CLAUDE.md; git diff-files --quiet; git switch -q -"},
	"switch with work":    {script: "echo mine >>notes; git checkout -q rules"},
	"parallel checkout":   {script: "git -c checkout.workers=2 -c checkout.thresholdForParallelism=1 switch -q rules"},
	"from a detached tip": {before: "git switch -q --detach; edit AGENTS.md loose", script: "git switch -q main; git checkout -q -"},
	"merge":               {script: "git merge -q rules"},
	"merge and abort":     {script: "git merge -q --no-commit rules; git merge --abort"},
	"squash":              {script: "git merge -q --squash rules; git commit -qm squash"},
	"cherry-pick":         {script: "git cherry-pick rules >/dev/null"},
	"rebase onto rules":   {script: "edit code three; git rebase -q rules"},
	"rebase the rules":    {script: "git rebase -q main rules"},
	"rebase two changes":  {before: "git switch -q rules; edit AGENTS.md three", script: "git rebase -q main"},
	"rebase twice over":   {before: "git switch -q rules; theirs 'edit docs/more x'", script: "git fetch -q; git rebase -q origin/main"},
	"reset --hard":        {before: "git branch -q copy", script: "git reset -q --hard rules"},
	"restore":             {script: "git restore --source rules AGENTS.md; cat AGENTS.md; git restore ."},
	"pull":                {before: upstream, script: "git pull -q"},
	"pull with rebase":    {before: upstream, script: "edit code three; git pull -q; git push -q"},
	"pull with merge":     {before: upstream, script: "edit code three; git pull -q --no-rebase; git push -q"},
	"pull with autostash": {before: upstream, script: "echo mine >code; git pull -q --autostash"},
	"pull a deletion":     {before: "theirs 'git rm -qr .github docs; git commit -qm gone'", script: "git pull -q"},
	"an earlier fetch":    {before: upstream + "git fetch -q; theirs 'edit AGENTS.md later'", script: "git rebase -q origin/main"},
	"fetch other rules":   {before: "theirs 'git switch -qc feat; edit AGENTS.md theirs'", script: "git fetch -q"},
	"stash":               {script: "touch code; echo mine >notes; echo new >new; git stash -qu; git status --porcelain; git stash pop -q"},
	"a staged edit":       {before: "echo edited >AGENTS.md; git add AGENTS.md", script: "edit notes mine"},
	"stash a staged edit": {before: "echo edited >AGENTS.md; git add AGENTS.md", script: "echo mine >notes; git stash -q; git stash pop -q"},
	"autostash":           {script: "echo mine >apps/web/page; git rebase -q --autostash side"},
	"stash all":           {before: "supervisor init >/dev/null 2>&1; echo new >CLAUDE.md", script: "echo new >new; git stash -qu; git stash pop -q; git status --porcelain"},
	"add a host's file":   {before: "echo new >CLAUDE.md", script: "git add -A; git commit -qm all"},
	"squash by reset":     {before: "edit AGENTS.md mine; edit CLAUDE.md new", script: "git reset -q HEAD~2; git status --porcelain; git add -A; git commit -qm both"},
	"partial commit":      {script: "echo mine >notes; echo mine >code; git commit -qm code code"},
	"split index":         {before: "git config core.splitIndex true; git update-index --split-index", script: "edit code three; git switch -q rules"},
	"many files":          {before: "git config feature.manyFiles true; git update-index --index-version 4", script: "git status -s; edit code three; git switch -q rules"},
	"sparse index":        {before: "git status -s; git sparse-checkout set --sparse-index apps/web .zed", script: "git switch -q rules; git sparse-checkout add docs apps; edit apps/api/main mine"},
	"a new index":         {script: "cp .git/index /tmp/index.$$; rm .git/index; git reset -q; cp /tmp/index.$$ .git/index; rm /tmp/index.$$"},
	"rebase, stopped":     {script: "edit notes mine; edit code three; ! git rebase -q side >/dev/null 2>&1"},
	"autostash, stopped":  {before: "edit notes mine; echo edited >code", script: "! git rebase -q --autostash side >/dev/null 2>&1"},
	"autostash, resumed":  {before: "edit notes mine; echo edited >code; git rebase -q --autostash side || true", script: "git checkout -q --theirs notes; git add notes; git rebase --continue >/dev/null 2>&1"},
	"chmod all":           {script: "chmod -R u+w .; edit code three"},
	"prune worktrees":     {before: "git worktree add -q --detach ../tree", script: "git worktree prune"},

	"lfs":            {before: withLFS, script: "touch a.bin; echo more >b.bin; git add -A; git commit -qam more; git cat-file -s HEAD:b.bin; git push -q >&2"},
	"lfs from new":   {script: "git lfs install --local >/dev/null;" + withLFS + "git push -q >&2"},
	"lfs, protected": {before: withLFS + "git switch -qc big; edit .vscode/x.bin larger; git switch -q main", script: "git switch -q big"},
	"in a submodule": {before: library, script: "cd lib; edit code mine; cd ..; git commit -qam bump"},
	"its rules":      {before: library + "cd lib; git switch -qc other; edit AGENTS.md other; git switch -q side", script: "git -C lib switch -q other"},
	"init a module":  {before: library + "git submodule -q deinit lib; rm -rf .git/modules", script: "git submodule -q update --init"},
	"add a worktree": {script: "git worktree add -q trees/x side; (cd trees/x; edit code mine); git worktree remove trees/x"},
	"in a worktree":  {before: upstream + "git worktree add -q ../tree side", in: "../tree", script: "edit code mine; git fetch -q; git merge -q -X theirs origin/main; git push -qu origin side"},
	"clone":          {script: "git clone -q . copy; cd copy; git switch -q rules; git pull -q"},
	"monorepo":       {in: "apps/web", script: "echo mine >page; git status --short; git commit -qam page"},
	"monorepo pull":  {before: upstream + "theirs 'edit apps/api/new x; git rm -q code; edit apps/web/page x'", in: "apps/web", script: "edit other mine; git pull -q"},
}

// gitSetting is what surrounds a sequence. Its scripts are the host's.
type gitSetting struct {
	// prepare runs once in the project. Edit comes before the unit, and after the sequence where the host runs that.
	prepare, edit string
	// meanwhile runs while the unit does: before its sequence, and after.
	meanwhile string
	flags     []string
}

var gitSettings = map[string]gitSetting{
	"alone": {},
	"beside the user": {
		prepare: `git switch -q --detach main~; mkdir .zed; edit .zed/settings one; edit .env.example KEY=
			edit .pre-commit-config.yaml '{repos: [{repo: local, hooks: [{id: pass, name: pass, entry: "true", language: system}]}]}'
			git branch host; for b in rules side main; do git rebase -q host $b; done; git push -qf; git -C ../mate fetch -q; git -C ../mate reset -q --hard origin/main
			pre-commit install >/dev/null
			# The hook changes nothing, and takes long to start. So only units run it.
			sed -i '1a [ -e /run/supervisor/init ] || exit 0' .git/hooks/pre-commit`,
		edit: "echo edited >.zed/settings; echo KEY=made-up-value >.env",
		meanwhile: `[ -d ../beside ] || git worktree add -q ../beside host; cd ../beside
			echo more >>AGENTS.md; git stash -q; echo more >>AGENTS.md; git commit -qnam more; git tag -f moving >/dev/null`,
		flags: []string{"--hide", ".env", "--hide", ".env.example"},
	},
}

// wait has the unit say that it is the host's turn, and wait for a line of input.
const wait = `exec 3<&0 </dev/null; meanwhile() { echo "turn $1"; read -r _ <&3; };`

// run has a unit run a script, and the host do its part each time that the unit waits.
func (setting gitSetting) run(host, unit *gitCopy, script string) rig.Result {
	if setting.meanwhile == "" {
		return unit.unit(script)
	}
	script = gitPrelude + wait + "trap 'meanwhile 2' EXIT; meanwhile 1\n" + script
	running := unit.Background(unit.Command(slices.Concat([]string{"run"}, unit.flags, setting.flags, []string{"--", "sh", "-c", script})...))
	turns := []string{"turn 1\n", "turn 2\n"}
	for _, turn := range turns {
		running.Await(turn)
		host.host(setting.meanwhile)
		_, err := fmt.Fprintln(running.Input)
		rig.Must(unit.T, err)
	}
	result := running.Finish()
	result.Stdout = strings.TrimSuffix(strings.TrimPrefix(result.Stdout, turns[0]), turns[1])
	return result
}

func TestGitDoesWhatItDoesOnTheHost(t *testing.T) {
	t.Parallel()
	for name, setting := range gitSettings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachGit(t, func(t *testing.T, lab *gitLab) {
				lab.Host(gitPrelude + "cd ../project/work;" + setting.prepare + "\n")
				for name, s := range gitSequences {
					t.Run(name, func(t *testing.T) { setting.compare(t, lab, s) })
				}
				lab.Run("audit", "--findings", "--json").Want(0).Prints("")
			})
		})
	}
}

func (setting gitSetting) compare(t *testing.T, lab *gitLab, s gitSequence) {
	host, unit := lab.copy(t, s.before), lab.copy(t, s.before)
	unit.host(setting.edit)
	state := func(c *gitCopy, output string) string {
		return strings.ReplaceAll(output+c.host(gitState), filepath.Dir(c.Workspace), "")
	}
	enter := func(c *gitCopy) *gitCopy {
		r := *c.Rig
		r.Workspace = filepath.Join(r.Workspace, s.in)
		return &gitCopy{&r, c.flags}
	}
	result := setting.run(unit, enter(unit), s.script).Want(0)
	config, err := os.ReadFile(lab.Home + "/.gitconfig")
	rig.Must(t, err)
	host.host(setting.meanwhile)
	output := enter(host).host(s.script)
	host.host(setting.edit + "\n" + setting.meanwhile)
	want := state(enter(host), output)
	rig.Must(t, os.WriteFile(lab.Home+"/.gitconfig", config, 0))
	if got := state(enter(unit), result.Stdout); got != want {
		t.Errorf("only in the unit:\n%s\nonly on the host:\n%s\n%s", linesNotIn(got, want), linesNotIn(want, got), result.Stderr)
	}
	if events := unit.events("write.blocked", "ref.rewritten", "path.committed", "path.left", "path.reverted", "audit.gap"); events != "" {
		t.Errorf("events:\n%s", events)
	}
}

func linesNotIn(a, b string) string {
	others := strings.SplitAfter(b, "\n")
	return strings.Join(slices.DeleteFunc(strings.SplitAfter(a, "\n"), func(line string) bool { return slices.Contains(others, line) }), "")
}
