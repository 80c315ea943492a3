package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/test/rig"
)

// hostReplaces runs a script on the host, and waits for the next re-arming.
func hostReplaces(r *rig.Rig, script string) {
	r.T.Helper()
	count := func() (n uint64) {
		for _, event := range r.Events(audit.MountRearmed) {
			n += event.Times()
		}
		return n
	}
	before := count()
	r.Host(script)
	r.Eventually("a mount is re-armed after "+script, func() bool { return count() > before })
}

func waitUntilGone(r *rig.Rig, name string) {
	r.T.Helper()
	r.Eventually(name+" is quarantined", func() bool {
		_, err := os.Lstat(r.Workspace + "/" + name)
		return os.IsNotExist(err)
	})
}

func TestRearmsWhatTheHostReplaces(t *testing.T) {
	rootedAndRootless(t, "mkdir -p a/goals d; touch renamed backed-up recreated linked key a/goals/f d/f", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--protect", "{renamed,backed-up,recreated,linked,a/goals,d/f}", "--hide", "key")
		for path, script := range map[string]string{
			"renamed":   "echo host >new; mv new renamed",
			"backed-up": `python3 -c 'import os; os.rename("backed-up", "backed-up~"); open("backed-up", "w").write("host\n")'`,
			"recreated": `python3 -c 'import os; os.unlink("recreated"); open("recreated", "w").write("host\n")'`,
			"linked":    "echo host >target; ln -sf target linked",
			"a/goals/f": `mkdir -p b/goals; echo host >b/goals/f; python3 -c 'import os; os.rename("a", "old"); os.rename("b", "a")'`,
		} {
			hostReplaces(r, script)
			s.refused("echo unit >"+path, "rm "+path)
			wantText(t, path, s.must("cat "+path), "host\n")
		}
		s.refused("mv a c", "rm target")
		hostReplaces(r, "echo secret >new; mv new key")
		wantText(t, "the hidden file", s.must("cat key"), "")
		s.end(0)
		wantText(t, "quarantined", eventPaths(r, audit.PathQuarantined), "")
	})
}

func TestStopsAUnitThatHoldsAReplacedFile(t *testing.T) {
	// Holding the file before the host moves it into place is the race, won every time.
	for name, hold := range map[string]string{
		"for writing": "exec 3>>new",
		"for reading": "exec 3<new",
		"mapped": `mkfifo ready; python3 -c 'import ctypes, os, time
f = os.open("new", os.O_RDWR); ctypes.CDLL(None).mmap(None, 1, 3, 1, f, 0); os.close(f); open("ready", "w").close(); time.sleep(600)' & cat ready`,
	} {
		t.Run(name, func(t *testing.T) {
			rootedAndRootless(t, "echo old >goals; echo host >new", func(t *testing.T, r *rig.Rig) {
				s := startLiveShell(r, "--protect", "goals")
				s.must(hold)
				r.Host("mv new goals")
				if stderr := s.wait(123); !strings.Contains(stderr, "before it could be protected again") {
					t.Errorf("no reason given: %s", stderr)
				}
				wantText(t, "the host's file", r.Read("goals"), "host\n")
			})
		})
	}
}

func TestWatchUnderSudo(t *testing.T) {
	r := mountsRig(t, "echo old >goals; echo host >new; echo again >held")
	r.UnderSudo()
	s := startLiveShell(r, "--protect", "goals")
	hostReplaces(r, "mv new goals")
	s.refused("echo unit >goals")
	s.must("exec 3>>held; touch .envrc")
	waitUntilGone(r, ".envrc")
	r.Host("mv held goals")
	s.wait(123)
	r.Run("quarantine", "restore", ".envrc").Want(0)
	wantText(t, "the owner", r.Host("stat -c %u .envrc"), fmt.Sprintln(rig.Stranger))
}

// The limit is that of a user namespace of the test's own.
func TestWatchWithoutInotify(t *testing.T) {
	r := mountsRig(t, "echo old >goals; echo host >new")
	r.Unprivileged()
	r.Finish(r.Program("unshare", "--map-current-user", "--keep-caps", "sh", "-ec", `trap 'supervisor daemon stop --force >&2' EXIT
		echo 0 >/proc/sys/user/max_inotify_instances
		(until test -e started; do sleep .1; done; mv new goals) &
		supervisor run --timeout 2m --protect goals -- sh -c 'sleep .5; touch started .envrc
			while test -e .envrc || test -e new || test -w goals; do sleep .1; done; cat goals'`)).Want(123).Prints("host\n")
	if gaps := r.Events(audit.Gap); !slices.ContainsFunc(gaps, func(e audit.Event) bool { return strings.Contains(e.Detail, "inotify") }) {
		t.Errorf("the log does not say so: %+v", gaps)
	}
}

func TestQuarantineAcrossFileSystems(t *testing.T) {
	r := mountsRig(t, "true")
	state, err := os.MkdirTemp("/dev/shm", "state")
	rig.Must(t, err)
	r.Env = append(r.Env, "SUPERVISOR_STATE_DIR="+state)
	t.Cleanup(func() {
		r.Run("daemon", "stop", "--force")
		rig.Must(t, os.RemoveAll(state))
	})
	s := startLiveShell(r)
	s.must("mkdir v; exec 3>v/tasks.json; mv v .vscode")
	waitUntilGone(r, ".vscode")
	s.must("echo late >&3")
	s.end(123)
	r.Run("quarantine", "restore", ".vscode").Want(0)
	wantText(t, "restored", r.Read(".vscode/tasks.json"), "late\n")
}

func TestHiddenLinkToAnAbsentProtectedPath(t *testing.T) {
	r := mountsRig(t, "ln -s .envrc .env")
	r.Shell("echo planted >.envrc", "--hide", ".env").Want(123)
	wantText(t, "the workspace", r.Host("ls -A"), ".env\n")
}

func TestRearmingFindsANameThatTheUnitKept(t *testing.T) {
	r := mountsRig(t, "echo old >goals; echo host >new")
	s := startLiveShell(r, "--protect", "goals")
	s.must("ln new kept")
	hostReplaces(r, "mv new goals")
	s.refused("echo unit >kept")
	s.end(0)
}

func TestProtectedFileThatTheHostMovesIsNotQuarantined(t *testing.T) {
	r := mountsRig(t, "mkdir a; echo keep >a/NOTES.md")
	s := startLiveShell(r, "--protect", "**/NOTES.md")
	r.Host("mv a b")
	s.refused("echo x >b/NOTES.md")
	s.end(0)
	wantText(t, "the file", r.Read("b/NOTES.md"), "keep\n")
}

func TestQuarantinesAtOnceAndRestores(t *testing.T) {
	rootedAndRootless(t, "mkdir src", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--name", "planter")
		for name, script := range map[string]string{
			".envrc":           "echo planted >.envrc",
			"src/new/SOUL.md":  "mkdir src/new && echo planted >src/new/SOUL.md",
			".vscode":          "mkdir v && echo planted >v/tasks.json && mv v .vscode",
			".github":          "mkdir -p g/workflows && ln -s g .github",
			"deep/a/CLAUDE.md": "mkdir -p /tmp/d/a && echo planted >/tmp/d/a/CLAUDE.md && mv /tmp/d deep",
		} {
			s.must(script)
			waitUntilGone(r, name)
		}
		r.Run("quarantine", "restore", ".envrc").Want(125, "while unit planter runs")
		if stderr := s.end(123); !strings.Contains(stderr, ".envrc") {
			t.Errorf("the summary does not name the file: %s", stderr)
		}
		wantText(t, "quarantined", eventPaths(r, audit.PathQuarantined), ".envrc .github .vscode deep/a/CLAUDE.md src/new/SOUL.md")
		if listing := r.Run("quarantine", "ls", "--json").Want(0).Stdout; strings.Count(listing, "\n") != 5 {
			t.Errorf("listed: %s", listing)
		}
		r.Write(".envrc", "mine\n")
		r.Run("quarantine", "restore", "planter").Want(125, "--force")
		wantText(t, "restored", r.Host("cat .envrc .vscode/tasks.json src/new/SOUL.md"), "mine\nplanted\nplanted\n")
		r.Run("quarantine", "restore", "--force", ".envrc").Want(0)
		wantText(t, "forced", r.Read(".envrc"), "planted\n")
		r.Run("quarantine", "restore", "nothing").Want(125, "quarantine ls")
	})
}

func TestLastSweepSeesPastPermissions(t *testing.T) {
	rootedAndRootless(t, "git init -q; mkdir ../elsewhere; touch ../elsewhere/workflows", func(t *testing.T, r *rig.Rig) {
		r.Shell(`mkdir -p a/b c; echo x >a/b/n; echo x >c/n; mv a/b/n a/b/SOUL.md; mv c/n c/SOUL.md; ln -s ../elsewhere .github
			echo ../x >.git/commondir; chmod 0 a/b a; chmod 400 c; chmod 100 .git`).Want(123)
		wantText(t, "modes", r.Host("stat -c %a a c .git; chmod -R u+rwx ."), "0\n400\n100\n")
		wantText(t, "quarantined", eventPaths(r, audit.PathQuarantined), ".git/commondir .github a/b/SOUL.md c/SOUL.md")
		wantText(t, "outside", r.Host("ls ../elsewhere"), "workflows\n")
	})
}

func TestAbsentPathLeavesNoTraceEvenAfterACrash(t *testing.T) {
	r := mountsRig(t, "git init -q; touch AGENTS.md; git add -A; git commit -qm first")
	s := startLiveShell(r, "--protect", "absent", "--name", "crashed")
	wantText(t, "staged", s.must("touch real && git add -A && git status --porcelain"), "A  real\n")
	rig.Must(t, s.cmd.Process.Kill())
	s.wait(-1)
	wantText(t, "after the crash", r.Host("git status --porcelain --ignored; touch absent"), "A  real\n")
	listing := r.Run("quarantine", "ls", "crashed").Want(0).Stdout
	if strings.Count(listing, "suspect") != 1 || !strings.Contains(listing, r.Workspace+"/absent") {
		t.Errorf("suspects: %s", listing)
	}
	r.Read("absent")
}

func TestPackagesMayShipInstructions(t *testing.T) {
	r := mountsRig(t, `echo keep >AGENTS.md; echo '{"name": "app"}' >package.json; mkdir ../package; echo theirs >../package/AGENTS.md
		echo '{"name": "dep", "version": "1.0.0"}' >../package/package.json; tar -czf dep.tgz -C .. package`)
	for _, command := range []string{"install ./dep.tgz", "ci"} {
		r.Shell(fmt.Sprintf("npm %s --offline --no-audit >&2 && cat node_modules/dep/AGENTS.md", command), "--fail-on", "blocked").Want(0).Prints("theirs\n")
	}
	wantText(t, "quarantined or changed", eventPaths(r, audit.PathQuarantined)+eventPaths(r, audit.IdentityChange), "")
	wantText(t, "the package", r.Read("node_modules/dep/AGENTS.md"), "theirs\n")
}
