package rules

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/git/gitdir"
)

// elsewhere are the keys that "git help --config" does not list, by where they are described.
var elsewhere = map[string]string{
	"git-config(1), under extensions.*": "extensions.objectformat extensions.refstorage extensions.worktreeconfig " +
		"extensions.relativeworktrees extensions.partialclone extensions.preciousobjects",
	"git-archive(1)":    "tar.command",
	"git-send-email(1)": "sendemail.sendmailcmd",
	"gitattributes(5)":  "filter.process filter.required",
	"Git LFS":           "lfs.repositoryformatversion lfs.access lfs.locksverify lfs.clean lfs.smudge lfs.path",
	"Git for Windows":   "core.longpaths",
	"GitHub's CLI":      "branch.gh-merge-base remote.gh-resolved",
	"GitLab's CLI":      "remote.glab-resolved remote.glab-resolved-base remote.glab-resolved-head",
	"VS Code":           "branch.vscode-merge-base",
	"delta":             "delta.pager",
}

// newer are the keys that the oldest git does not list.
const newer = "worktree.userelativepaths maintenance.autodetach index.skiphash gc.recentobjectshook hook.command " +
	"sendemail.headercmd trailer.cmd trailer.command"

// newestGit is installed by "make test", which comes after the quick tests.
const newestGit = "../../../build/conda-git/bin/git"

// keysOf lists the keys of a git, without their subsections.
func keysOf(t *testing.T, git string) (keys []string) {
	list, err := exec.CommandContext(t.Context(), git, "help", "--config").Output()
	if err != nil {
		t.Fatal(err)
	}
	for key := range strings.FieldsSeq(strings.ToLower(string(list))) {
		if strings.Contains(key, ".") {
			keys = append(keys, gitdir.Setting{Key: key}.Name())
		}
	}
	return keys
}

// newestKeys lists the keys of the newest git, or those that we know it to add.
func newestKeys(t *testing.T) []string {
	if _, err := os.Stat(newestGit); err != nil {
		return strings.Fields(newer)
	}
	return keysOf(t, newestGit)
}

func TestEveryKeyIsGitsOrANamedTools(t *testing.T) {
	newest := newestKeys(t)
	for key := range strings.FieldsSeq(newer) {
		if !slices.Contains(newest, key) {
			t.Errorf("the newest git does not know %s", key)
		}
	}
	// Without the newest git's own list, so that what is installed does not decide the result.
	known := append(keysOf(t, "git"), strings.Fields(newer)...)
	for _, keys := range elsewhere {
		known = append(known, strings.Fields(keys)...)
	}
	var ours []string
	for _, s := range switches {
		ours = append(ours, s.Name())
	}
	for _, table := range []names{everyday, routing, ownOnly, commandLines, programs} {
		for section, list := range table {
			for name := range strings.FieldsSeq(strings.Trim(list, "*")) {
				ours = append(ours, section+"."+name)
			}
		}
	}
	for _, key := range ours {
		if !slices.Contains(known, key) {
			t.Errorf("nobody knows %s", key)
		}
	}
}

func TestEveryKeyThatNamesAProgramIsKnown(t *testing.T) {
	suspect := regexp.MustCompile(`(cmd|command|program|hook|helper|editor|pager|driver|\.path)$`)
	others := strings.Fields("advice.ignoredhook advice.waitingforeditor alias.command color.pager gitcvs.dbdriver include.path includeif.path")
	for _, key := range append(keysOf(t, "git"), newestKeys(t)...) {
		s := gitdir.Setting{Key: key}
		runs := commandLines.has(s) || programs.has(s)
		if runs && isInert(s) {
			t.Errorf("a unit may set %s", key)
		}
		if suspect.MatchString(key) && !runs && !slices.Contains(others, key) {
			t.Errorf("%s seems to name a program", key)
		}
	}
}

func TestConfiguredNamesTheScriptsThatGitRuns(t *testing.T) {
	top := t.TempDir()
	repo := gitdir.Repo{Dir: top + "/.git", Common: top + "/.git"}
	if err := os.Mkdir(repo.Dir, 0o755); err != nil {
		t.Fatal(err)
	}
	for setting, want := range map[string]string{
		"filter.x.clean tools/clean %f":                  "tools/clean",
		"filter.lfs.process git-lfs filter-process":      "",
		"diff.x.textconv python3 show.py":                "show.py",
		"merge.x.driver sh ./merge.sh %O %A %B":          "merge.sh",
		"hook.lint.command cd tools && ./lint":           "tools/lint",
		"alias.go !~/bin/go":                             "home/bin/go",
		"alias.go log -- ./notes":                        "",
		"credential.https://example.com.helper !./login": "login",
		"gpg.ssh.program tools/my signer":                "tools/my signer",
		"core.fsmonitor .git/hooks/watch":                ".git/hooks/watch",
		"core.fsmonitor true":                            "",
		"core.gitproxy ./proxy for example.com":          "proxy",
		"pager.log ./page":                               "page",
		"init.templatedir ~/template":                    "home/template",
	} {
		if err := os.WriteFile(repo.Dir+"/config", []byte(set(setting)), 0o644); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, named := range Configured(repo, top, top+"/home", nil) {
			if rel, ok := strings.CutPrefix(named.Path, top+"/"); ok {
				got = append(got, rel)
			}
		}
		if want == "" && got != nil || want != "" && !slices.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", setting, got, want)
		}
	}
}
