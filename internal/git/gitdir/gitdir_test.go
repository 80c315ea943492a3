package gitdir

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"
)

var configs = []string{
	"[core]\n\tbare = false\n",
	"\ufeff[Core]\r\n\tHooksPath = \"a b\" # why\r\n",
	"[core] fsmonitor=x ; why\n[a.B]c = d\n",
	"[remote \"Or\\\"i.gin\"]\nurl = a\\\n  b\\tc\\n\n",
	"[a \"\"]\nb = \"x # y\"z\n",
	"[a]\nb = c # comment \\\nd = e",
	"[a]\r[core]\rpager = x\n",
	"[a]\nb = \"open\n",
	"[a]\n1b = c\n",
	"[a\n]b = c\n",
	"[a]\nb = \\x\n",
	"[]\nb = c\n",
}

func TestReadsConfigAsGitDoes(t *testing.T) {
	for _, config := range configs {
		git := exec.Command("git", "config", "--file", "-", "--list", "--null")
		git.Stdin, git.Dir, git.Env = strings.NewReader(strings.TrimPrefix(config, "\ufeff")), t.TempDir(), []string{}
		want, gitErr := git.Output()
		settings, err := ParseConfig(config)
		var got strings.Builder
		for _, s := range settings {
			got.WriteString(s.Key + "\n" + s.Value + "\x00")
		}
		if (err == nil) != (gitErr == nil) || got.String() != string(want) {
			t.Errorf("%q:\ngot  %q, %v\nwant %q, %v", config, got.String(), err, want, gitErr)
		}
	}
}

func TestOwnsOnlyWhatPointsBack(t *testing.T) {
	dir := t.TempDir()
	setup := exec.Command("sh", "-ec", `git init -q main; cd main
		git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first
		git worktree add -q ../linked; mkdir ../forged ../fifo; cp ../linked/.git ../forged; mkfifo ../fifo/.git`)
	setup.Dir, setup.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	if output, err := setup.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for name, want := range map[string]bool{"main": true, "linked": true, "forged": false} {
		repo, err := Find(dir + "/" + name)
		if err != nil || repo.Common != dir+"/main/.git" || repo.Owns(dir+"/"+name) != want {
			t.Errorf("%s: %v, %v; owned should be %v", name, repo, err, want)
		}
	}
	if _, err := Find(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("no repository: %v", err)
	}
	if _, err := Find(dir + "/fifo"); err == nil {
		t.Error("a FIFO passes for a pointer")
	}
}
