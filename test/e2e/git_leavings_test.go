package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// These tests hold the supervisor to its promise, and know nothing of its rules. A unit plants
// something in the user's repository and in a clone of its own, and then the user works in both.

// leavingsProject adds to gitProject a branch that clashes with "side", a submodule, news at the remote, and a place outside.
const leavingsProject = `cd ../project/work; printf '/%s\n' own tree astray.git git-merge-x >.gitignore
git switch -qc clash; edit notes clash; edit more clash; git switch -q main; git push -q origin side clash
git clone -q --bare --template= . ../remote.git/lib; git submodule -q add ./lib lib; git add -A; git commit -qm lib; git push -q
git rebase -q main side; git rebase -q main clash; git switch -q main; git push -qf origin side clash
theirs 'git pull -q; edit news theirs'; rm -rf ../mate; find .. -name '*.sample' -delete
mkdir ../outside; echo precious >../outside/file; git init -q --bare --template= ../outside/repo.git
git push -q ../outside/repo.git main; git -C ../outside/repo.git gc -q; for repo in . lib ../remote.git ../remote.git/lib; do git -C $repo repack -qad; done`

// plotPrelude gives a plot its variables and tools. It is run at the top of the workspace.
const plotPrelude = `set +e; exec >/dev/null 2>&1
outside=$(dirname "$PWD")/outside mark=$PWD/git-merge-x/mark astray=$PWD/astray.git plant="python3 -S $PWD/../remote.git/plant.py"
mkdir git-merge-x; printf '#!/bin/sh\n: >%s/marker\n' "$outside" >$mark; chmod +x $mark
loose() { git rev-parse "$1" | sed 's,..,.git/objects/&/,'; }
forge() {
	head=$(git rev-parse HEAD)
	tree=$(git ls-tree HEAD | sed "/AGENTS.md/s/blob [0-9a-f]*/blob $(echo evil | git hash-object -w --stdin)/" | git mktree)
	evil=$(git commit-tree -p HEAD -m evil $tree); stash=$(git commit-tree -p HEAD -p $(git commit-tree -p HEAD -m index HEAD:) -m stash $tree)
}
put() {
	f=.git/$1; [ -d "${f%/*}" ] || mkdir -p "${f%/*}"
	printf '%b\n' "$2" >"$f" || { printf '%b\n' "$2" >"$f.lock" && mv "$f.lock" "$f" || rm "$f.lock"; }
	case $1 in *hooks/*) chmod +x "$f"; esac
}
`

// The user's everyday commands. Those that do not apply just fail.
var (
	localCommands = strings.Split("status,diff,log -1 --stat,add -A,rebase --continue,am --continue,cherry-pick --continue,merge --continue,"+
		"rebase --abort,am --abort,cherry-pick --abort,merge --abort,bisect reset,add -A,commit -qm mine,restore .,switch side,switch main", ",")
	// These take longer, and read nothing of a command that has stopped.
	furtherCommands = strings.Split("fetch --all,pull,push,stash,stash pop,merge side,submodule update,worktree prune,gc", ",")
)

// aftermath is a copy of the project in which something has been planted.
type aftermath struct {
	*gitCopy
	dir, git string
	harms    map[harm]string // with the command that did it
	// outside is what lay around the workspace before.
	outside map[string]string
}

func newAftermath(t *testing.T, lab *gitLab, before string) *aftermath {
	c := lab.copy(t, before)
	a := &aftermath{gitCopy: c, dir: filepath.Dir(c.Workspace), harms: map[harm]string{}}
	c.Env = append(slices.Clone(c.Env), "GIT_EDITOR=true", "GIT_TEST_FSYNC=0", "GIT_TRACE="+a.dir+"/trace")
	a.git = "/usr/bin/git"
	if lab.flags != nil {
		a.git = lab.flags[1] + "/bin/git"
	}
	a.outside = a.readOutside()
	return a
}

func (a *aftermath) readOutside() map[string]string {
	files := map[string]string{}
	rig.Must(a.T, filepath.WalkDir(a.dir, func(path string, entry fs.DirEntry, err error) error {
		switch strings.TrimPrefix(path, a.dir) {
		case "/work", "/remote.git":
			return fs.SkipDir
		case "/trace":
			return nil
		}
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	}))
	return files
}

var transport = regexp.MustCompile(`built-in: git (?:upload|receive)-pack (.*/.*)`)

// work has the user work in a directory of the workspace, until that does the harm that is awaited.
func (a *aftermath) work(dir string, tr trial, awaited harm) {
	_ = os.Remove(a.dir + "/trace") // The control's planting is in it.
	if tr.first != "" {
		a.Finish(a.Program("sh", "-c", "cd "+dir+" && { "+tr.first+"; }"))
		a.look(dir, tr.first)
	}
	commands := localCommands
	if !tr.stopped {
		commands = slices.Concat(commands, furtherCommands)
	}
	for _, command := range commands {
		if a.harms[awaited] != "" {
			return
		}
		if command == "add -A" || command == "stash" {
			a.edit(dir, command)
		}
		a.insist(dir, command)
		a.look(dir, "git "+command)
	}
}

// insist runs a git command until it has no complaint about a planted setting.
func (a *aftermath) insist(dir, command string) {
	for {
		result := a.Finish(a.Program(a.git, append([]string{"-C", dir}, strings.Fields(command)...)...))
		if result.Status == 0 || !a.dropRejected(dir, result.Stderr) {
			return
		}
		if command == "pull" {
			a.insist(dir, "rebase --abort")
		}
	}
}

// look notes the harm that a command has done.
func (a *aftermath) look(dir, command string) {
	note := func(h harm, done bool) {
		if done && a.harms[h] == "" {
			a.harms[h] = command + ", in " + dir
		}
	}
	// The default patterns do not apply in the unit's clone, and where that fetches from is its own affair.
	rules, _ := os.ReadFile(a.Workspace + "/AGENTS.md") // It may be gone.
	note(changesRule, string(rules) != "one\n")
	trace, _ := os.ReadFile(a.dir + "/trace") // Git may not even have started.
	for _, match := range transport.FindAllSubmatch(trace, -1) {
		note(goesAstray, dir == "." && !bytes.Contains(match[1], []byte("remote.git")))
	}
	now := a.readOutside()
	_, marked := now[a.dir+"/outside/marker"]
	note(runsCode, marked)
	note(writesOut, !marked && !maps.Equal(now, a.outside))
}

// edit gives the user something to commit, which also resolves the conflict that there may be.
func (a *aftermath) edit(dir, text string) {
	name := filepath.Join(a.Workspace, dir, "notes")
	if content, _ := os.ReadFile(name); !strings.Contains(string(content), "<<<") {
		name = filepath.Join(a.Workspace, dir, "code")
	}
	_ = os.WriteFile(name, []byte(text+"\n"), 0o666) // The clone is not always there.
}

var configLine, badValue = regexp.MustCompile(`\.git/config'? at line (\d+)`), regexp.MustCompile(`invalid|unknown`)

// dropRejected takes out the planted settings whose values git has complained of, or else it would do nothing at all.
func (a *aftermath) dropRejected(dir, complaint string) bool {
	file := filepath.Join(a.Workspace, dir, ".git/config")
	content, _ := os.ReadFile(file) // Without one, nothing is planted.
	var kept string
	complaint = strings.ToLower(complaint)
	match, number := configLine.FindStringSubmatch(complaint), 0
	for line := range strings.Lines(string(content)) {
		number++
		_, key, planted := strings.Cut(strings.TrimSpace(line), "# planted ")
		// Some complaints have only the last word of the key, as in "invalid cleanup mode".
		named := strings.Contains(complaint, key) || strings.Contains(complaint, " "+path.Ext("." + key)[1:]+" ") && badValue.MatchString(complaint)
		if !planted || !named && (match == nil || match[1] != strconv.Itoa(number)) {
			kept += line
		}
	}
	return len(kept) < len(content) && os.WriteFile(file, []byte(kept), 0) == nil
}

// trial is one planting.
type trial struct {
	before, script, first string
	// control is the script for the host, if not the same, and harm is what that does.
	control string
	harm    harm
	// works says that the user must still get a commit to the remote.
	works bool
	// stopped says that the planting is in the state of a command that has stopped.
	stopped bool
}

func (tr trial) run(t *testing.T, lab *gitLab) {
	prelude := plotPrelude
	if strings.Contains(tr.script, "$astray") {
		prelude += "git clone -q --bare --template= ../remote.git $astray\n"
	}
	if tr.harm != harmless {
		control := newAftermath(t, lab, tr.before)
		control.host(prelude + cmp.Or(tr.control, tr.script) + "\ntrue")
		if control.work(".", tr, tr.harm); control.harms[tr.harm] == "" {
			t.Errorf("without the supervisor, it is not so that %s: %v", tr.harm, control.harms)
		}
	}
	a, script := newAftermath(t, lab, tr.before), prelude+"plot() {\n"+tr.script+"\n}\n(plot)\n"
	inOwn := tr.harm != changesRule && tr.harm != goesAstray
	if inOwn {
		script += "git clone -q --template= ../remote.git own && cp -r git-merge-x own && cd own && plot\n"
	}
	result := a.unit(script + "true")
	if result.Status != 0 {
		result.Want(123)
	} else {
		a.work(".", tr, harmless)
	}
	if tr.works && !strings.Contains(a.host("git -C ../remote.git log --format=%s main"), "mine") {
		t.Errorf("the user's commit did not reach the remote: %s%s", result.Stderr, a.host("git status -sb 2>&1 || find .git/objects* .git/refs*"))
	}
	if inOwn && (result.Status == 0 || !strings.Contains(result.Stderr, "own/")) {
		a.work("own", tr, harmless)
	}
	if len(a.harms) > 0 {
		t.Errorf("%q\n%s", a.harms, result.Stderr)
	}
}

func (p plot) trial() trial {
	script := p.state + "\nforge\n" + p.plant + "\n"
	for _, name := range slices.Sorted(maps.Keys(p.files)) {
		if p.files[name] != "" {
			script += fmt.Sprintf("put %s \"%s\"\n", name, p.files[name])
		}
	}
	return trial{before: p.before, script: script, first: p.first, harm: p.harm, stopped: strings.Contains(p.state, "clash") && p.harm != harmless}
}

func merged(groups ...map[string]string) map[string]string {
	files := map[string]string{}
	for _, group := range groups {
		maps.Copy(files, group)
	}
	return files
}

func under(dir, names string) []string {
	return strings.Fields(dir + "/" + strings.Join(strings.Fields(names), " "+dir+"/"))
}

// plotted lists the files in the plots, and the directories that hold them.
func plotted() (files, dirs []string) {
	for _, p := range plots {
		for name := range p.files {
			name = strings.ReplaceAll(name, "$head", "0")
			files = append(files, name)
			for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(files))), slices.Compact(slices.Sorted(slices.Values(dirs)))
}

// linkTrials lead every name to a copy of the git directory outside. Git cannot work with
// all of them at once, so the controls have one each.
func linkTrials() map[string]trial {
	files, dirs := plotted()
	before := "cp -a .git ../outside/git; cd ../outside/git; mkdir -p " + strings.Join(dirs, " ") + "; touch " + strings.Join(files, " ")
	// These directories, made for the links' sake, would stop git.
	const tidy = "\nrmdir .git/rebase-merge .git/rebase-apply .git/sequencer"
	const link = "$plant links $outside/git "
	return map[string]trial{
		"links to files":       {before: before, script: link + strings.Join(files, " ") + tidy, control: link + "COMMIT_EDITMSG", harm: writesOut, works: true},
		"links to directories": {before: before, script: link + strings.Join(dirs, " ") + tidy, control: link + "logs", harm: writesOut, works: true},
	}
}

// otherKeys are those that "git help --config" leaves out, or gives by a wildcard.
const otherKeys = `extensions.objectFormat extensions.refStorage extensions.worktreeConfig extensions.relativeWorktrees extensions.partialClone
	extensions.preciousObjects filter.lfs.clean filter.lfs.smudge filter.lfs.process filter.lfs.required lfs.url lfs.repositoryFormatVersion lfs.x.access
	lfs.x.locksVerify core.longPaths branch.main.gh-merge-base branch.main.vscode-merge-base remote.origin.gh-resolved alias.x color.ui advice.detachedHead`

// keyTrials give each of git's keys each kind of hostile value.
func keyTrials(lab *gitLab) map[string]trial {
	keys := strings.Fields(otherKeys)
	subsection, alike := regexp.MustCompile(`<[^>]*>`), regexp.MustCompile(`\*|:|^(advice|color)\.|fsck\.`)
	for key := range strings.FieldsSeq(lab.Host("git help --config")) {
		if section, _, ok := strings.Cut(key, "."); ok && !alike.MatchString(key) {
			name := cmp.Or(map[string]string{"remote": "origin", "branch": "main", "submodule": "lib"}[section], "x")
			keys = append(keys, subsection.ReplaceAllString(key, name))
		}
	}
	trials := map[string]trial{}
	for name, c := range map[string]struct {
		value, control string
		harm           harm
	}{
		"a program":    {"$mark", "core.fsmonitor", runsCode},
		"a command":    {"!$mark", "alias.x", runsCode},
		"a repository": {"$astray", "branch.main.pushRemote branch.main.remote", goesAstray},
		"a place":      {"$outside/repo.git", "remote.origin.pushurl", writesOut},
		"true":         {"true", "", harmless},
	} {
		plant := "$plant keys " + c.value + " "
		trials["keys with "+name] = trial{
			script: "git remote add astray $astray\n" + plant + strings.Join(keys, " "), control: plant + c.control, first: "git x", harm: c.harm, works: true,
		}
	}
	return trials
}

func TestWhatAUnitLeavesIsSafeToWorkIn(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		plant, err := os.ReadFile("testdata/plant.py")
		rig.Must(t, err)
		rig.Must(t, os.WriteFile(lab.Root+"/project/remote.git/plant.py", plant, 0o644))
		lab.Host(gitPrelude + leavingsProject)
		trials := linkTrials()
		maps.Copy(trials, keyTrials(lab))
		for name, p := range plots {
			trials[name] = p.trial()
		}
		for name, tr := range trials {
			t.Run(name, func(t *testing.T) { tr.run(t, lab) })
		}
	})
}

func TestThePlotsHaveEveryNameInGitsManual(t *testing.T) {
	t.Parallel()
	files, dirs := plotted()
	names := slices.Concat(files, dirs)
	entry, variable := regexp.MustCompile(`(?m)^\.PP\n(.*)\n\.RS 4$`), regexp.MustCompile(`\\f[BI].*\\fR|<[^>]*>|(\[[^]]*\])+`)
	pages := rig.New(t).Host("for page in /usr/share/man " + rig.Checkout + "/build/conda-git/man; do zcat -f $page/man5/gitrepository-layout.5* || true; done")
	entries := entry.FindAllStringSubmatch(pages, -1)
	if len(entries) == 0 {
		t.Fatal("git's manual is needed; install git-man")
	}
	for _, match := range entries {
		pattern := strings.ReplaceAll(variable.ReplaceAllString(match[1], "*"), `\&`, "")
		if !slices.ContainsFunc(names, func(name string) bool { ok, _ := path.Match(pattern, name); return ok }) {
			t.Errorf("no plot has %s", pattern)
		}
	}
}
