package command

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestWhichProcessesAreGit(t *testing.T) {
	for line, want := range map[string]struct {
		subcommand string
		checksOut  bool
	}{
		"/usr/bin/git checkout main":           {"checkout", true},
		"git -C apply -c a=b --no-pager merge": {"merge", true},
		"git-lfs install":                      {"lfs", true},
		"git apply patch":                      {"apply", false},
		"git --version":                        {},
		"legit checkout":                       {},
		"":                                     {},
	} {
		if argv := strings.Fields(line); Of(argv) != want.subcommand || ChecksOut(argv) != want.checksOut {
			t.Errorf("%q: %q, %v", line, Of(argv), ChecksOut(argv))
		}
	}
}

func TestGitRunsNothingOfAWorkTrees(t *testing.T) {
	const script = `git init -q; git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first
		mkdir bin; printf '#!/bin/sh\n: >"%s/ran"\n' "$PWD" >bin/marker; chmod +x bin/marker;`
	for name, plant := range map[string]string{
		"a hook":      "cp bin/marker .git/hooks/post-checkout",
		"a monitor":   "git config core.fsmonitor bin/marker",
		"git on PATH": "cp bin/marker bin/git",
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Chdir(dir)
			t.Setenv("HOME", t.TempDir())
			rig.Must(t, exec.Command("sh", "-ec", script+plant).Run())
			t.Setenv("PATH", dir+"/bin:"+os.Getenv("PATH"))
			git, err := InWorkTree(dir)
			rig.Must(t, err)
			_, err = git.Output(t.Context(), "checkout", "--detach", "--force")
			rig.Must(t, err)
			if _, err := os.Stat("ran"); err == nil {
				t.Error("it ran")
			}
			rig.Must(t, exec.Command("git", "checkout", "--detach", "--force").Run())
			if _, err := os.Stat("ran"); err != nil {
				t.Error("plain git does not run it either")
			}
		})
	}
}
