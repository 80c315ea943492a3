package e2e

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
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

// underEachGuard runs a test with the broker and with mounts alone, as root and rootless.
func underEachGuard(t *testing.T, script string, test func(t *testing.T, r *rig.Rig, guard string)) {
	t.Parallel()
	for _, guard := range []string{"broker", "mounts"} {
		t.Run(guard, func(t *testing.T) {
			rootedAndRootless(t, script, func(t *testing.T, r *rig.Rig) { test(t, r, guard) })
		})
	}
}

func TestRearmsWhatTheHostReplaces(t *testing.T) {
	underEachGuard(t, "mkdir -p a/goals d; touch renamed backed-up recreated linked key a/goals/f d/f", func(t *testing.T, r *rig.Rig, guard string) {
		s := startLiveShell(r, "--guard", guard, "--protect", "{renamed,backed-up,recreated,linked,a/goals,d/f}", "--hide", "key")
		// The window is recorded as soon as it is seen. With mounts alone, it closes a moment later.
		awaitMount := func(open string) {
			if guard == "mounts" {
				s.must("while " + open + "; do sleep 0.01; done")
			}
		}
		for path, script := range map[string]string{
			"renamed":   "echo host >new; mv new renamed",
			"backed-up": `python3 -c 'import os; os.rename("backed-up", "backed-up~"); open("backed-up", "w").write("host\n")'`,
			"recreated": `python3 -c 'import os; os.unlink("recreated"); open("recreated", "w").write("host\n")'`,
			"linked":    "echo host >target; ln -sf target linked",
			"a/goals/f": `mkdir -p b/goals; echo host >b/goals/f; python3 -c 'import os; os.rename("a", "old"); os.rename("b", "a")'`,
		} {
			hostReplaces(r, script)
			awaitMount("test -w " + path)
			s.refused("echo unit >"+path, "rm "+path)
			wantText(t, path, s.must("cat "+path), "host\n")
		}
		s.refused("mv a c", "rm target")
		hostReplaces(r, "echo secret >new; mv new key")
		awaitMount("test -s key")
		wantText(t, "the hidden file", s.must("cat key"), "")
		s.end(0)
		actor := map[string]audit.Actor{"broker": audit.ByHost, "mounts": audit.ByUnknown}[guard]
		for _, e := range r.Events(audit.MountRearmed) {
			if e.Actor != actor {
				t.Errorf("got %+v", e)
			}
		}
		if report := r.Run("audit").Stdout; guard == "mounts" && strings.Contains(report, "No attempt got through") {
			t.Errorf("windows opened, and the verdict is:\n%s", report)
		}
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
			underEachGuard(t, "echo old >goals; echo host >new", func(t *testing.T, r *rig.Rig, guard string) {
				s := startLiveShell(r, "--guard", guard, "--protect", "goals")
				s.must(hold)
				if name == "for reading" && guard == "broker" {
					// The broker lets no such descriptor be opened again for writing.
					hostReplaces(r, "mv new goals")
					s.refused("echo x >/dev/fd/3")
					s.end(0)
					return
				}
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
	s.must("exec 3>>held")
	r.Host("mv held goals")
	s.wait(123)
}

// The limit is that of a user namespace of the test's own.
func TestWatchWithoutInotify(t *testing.T) {
	r := mountsRig(t, "echo old >goals; echo host >new")
	r.Unprivileged()
	r.Finish(r.Program("unshare", "--map-current-user", "--keep-caps", "sh", "-ec", `trap 'supervisor daemon stop --force >&2' EXIT
		echo 0 >/proc/sys/user/max_inotify_instances
		(until supervisor audit --json --kind audit.gap | grep -q inotify; do sleep .1; done; mv new goals) &
		supervisor run --timeout 2m --protect goals -- sh -c 'while test -e new || test -w goals; do sleep .1; done; cat goals'`)).Want(0).Prints("host\n")
	if gaps := r.Events(audit.Gap); !slices.ContainsFunc(gaps, func(e audit.Event) bool { return strings.Contains(e.Detail, "inotify") }) {
		t.Errorf("the log does not say so: %+v", gaps)
	}
}

func TestHiddenLinkToAnAbsentProtectedPath(t *testing.T) {
	r := mountsRig(t, "ln -s .envrc .env")
	r.Shell("echo planted >.envrc", "--hide", ".env").Want(2, "1 attempt blocked")
	wantText(t, "the workspace", r.Host("ls -A"), ".env\n")
	r.Shell("echo planted >.envrc", "--hide", ".env", "--guard", "mounts").Want(123)
}

func TestRearmingFindsANameThatTheUnitKept(t *testing.T) {
	r := mountsRig(t, "echo old >goals; echo host >new")
	s := startLiveShell(r, "--protect", "goals")
	s.must("ln new kept")
	hostReplaces(r, "mv new goals")
	s.refused("echo unit >kept")
	s.end(0)
}

func TestProtectedFileThatTheHostMovesStaysProtected(t *testing.T) {
	r := mountsRig(t, "mkdir a; echo keep >a/NOTES.md")
	s := startLiveShell(r, "--protect", "**/NOTES.md")
	r.Host("mv a b")
	s.refused("echo x >b/NOTES.md")
	s.end(0)
	wantText(t, "the file", r.Read("b/NOTES.md"), "keep\n")
}

func TestMountsAloneReportWhatAppearsAndMoveNothing(t *testing.T) {
	rootedAndRootless(t, "mkdir src", func(t *testing.T, r *rig.Rig) {
		result := r.Shell(`echo planted >.envrc; mkdir src/new v; echo planted >src/new/SOUL.md; echo planted >v/tasks.json; mv v .vscode
			mkdir -p /tmp/d/a; echo planted >/tmp/d/a/CLAUDE.md; mv /tmp/d deep`, "--guard", "mounts")
		result.Want(123, ".envrc appeared at a protected path, and is still there")
		wantText(t, "appeared", eventPaths(r, audit.PathAppeared), ".envrc .vscode deep/a/CLAUDE.md src/new/SOUL.md")
		wantText(t, "the files", r.Host("cat .envrc .vscode/tasks.json src/new/SOUL.md"), "planted\nplanted\nplanted\n")
		if report := r.Run("audit").Stdout; strings.Contains(report, "No attempt got through") || r.Events(audit.PathAppeared)[0].Actor != audit.ByUnknown {
			t.Errorf("the verdict is:\n%s", report)
		}
	})
}

func TestWhatWasQuarantinedCanStillBeRestored(t *testing.T) {
	r := mountsRig(t, "true")
	r.Shell("true", "--name", "planter").Want(0)
	// As the first release stored it.
	unit, path := r.Units()[0], r.Workspace+"/.envrc"
	r.Host(fmt.Sprintf(`cd ../state/units/%[1]s; mkdir -p quarantine/1; cd quarantine/1; echo planted >content
		echo '{"v":1,"id":"%[1]s/1","unit":"%[1]s","path":"%s","path_b64":"%s","rule":".envrc","time":"2026-12-25T12:00:00Z"}' >item.json`,
		unit, path, base64.StdEncoding.EncodeToString([]byte(path))))
	if listing := r.Run("quarantine", "ls", "--json").Want(0).Stdout; strings.Count(listing, "\n") != 1 || !strings.Contains(listing, path) {
		t.Errorf("listed: %s", listing)
	}
	r.Write(".envrc", "mine\n")
	r.Run("quarantine", "restore", "planter").Want(125, "--force")
	r.Run("quarantine", "restore", "--force", ".envrc").Want(0)
	wantText(t, "restored", r.Read(".envrc"), "planted\n")
	r.Run("quarantine", "restore", "nothing").Want(125, "quarantine ls")
}

func TestTheSweepIsNotFooledByPermissions(t *testing.T) {
	r := mountsRig(t, "git init -q; mkdir ../elsewhere; touch ../elsewhere/workflows")
	r.Unprivileged()
	r.Shell(`mkdir -p a/b c; echo x >a/b/n; echo x >c/n; mv a/b/n a/b/SOUL.md; mv c/n c/SOUL.md; ln -s ../elsewhere .github
		echo ../x >.git/commondir; chmod 0 a/b a; chmod 400 c; chmod 100 .git`, "--guard", "mounts").Want(123)
	wantText(t, "modes", r.Host("stat -c %a a c .git; chmod -R u+rwx ."), "0\n400\n100\n")
	for _, path := range []string{".git/commondir", ".github", "a", "c"} {
		if appeared := strings.Fields(eventPaths(r, audit.PathAppeared)); !slices.Contains(appeared, path) {
			t.Errorf("%s is not among %q", path, appeared)
		}
	}
}

func TestAbsentPathLeavesNoTraceEvenAfterACrash(t *testing.T) {
	r := mountsRig(t, "git init -q; touch AGENTS.md; git add -A; git commit -qm first")
	s := startLiveShell(r, "--guard", "mounts", "--protect", "absent", "--name", "crashed")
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
	wantText(t, "appeared or changed", eventPaths(r, audit.PathAppeared)+eventPaths(r, audit.IdentityChange), "")
	wantText(t, "the package", r.Read("node_modules/dep/AGENTS.md"), "theirs\n")
}
