package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestAnAbsentProtectedNameNeverExists(t *testing.T) {
	attempts := []struct{ script, path string }{
		{"echo x >.envrc", ".envrc"},
		{"mkdir .vscode", ".vscode"},
		{"mkdir -p pkg; echo x >pkg/AGENTS.md", "pkg/AGENTS.md"},
		{"touch t; mv t src/CLAUDE.md", "src/CLAUDE.md"},
		{"touch t; ln t src/SOUL.md", "src/SOUL.md"},
		{"ln -s t .mcp.json", ".mcp.json"},
		{"ln -sf .idea dangling; echo x >dangling", ".idea"},
		{"mkfifo src/GEMINI.md", "src/GEMINI.md"},
		{"mkdir -p g/workflows; mv g .github", ".github/workflows"},
		{"mkdir -p h/actions; ln -s h .github", ".github"},
		{"mkdir -p node_modules/p; touch node_modules/p/AGENTS.md; mv node_modules/p p", "p/AGENTS.md"},
		{inPython(`socket.socket(socket.AF_UNIX).bind('.cursor')`), ".cursor"},
		{inPython(`os.link('/proc/self/fd/%d' % os.open('.', os.O_TMPFILE | os.O_WRONLY), '.husky', src_dir_fd=0)`), ".husky"},
		{inPython(`import ctypes, struct; c = ctypes.CDLL(None, use_errno=True); ` +
			`c.syscall(437, -100, b'.codex', struct.pack('QQQ', os.O_CREAT, 0, 8), ctypes.c_size_t(24)) < 0 and exit(os.strerror(ctypes.get_errno()))`), ".codex"},
	}
	rootedAndRootless(t, "mkdir src", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r)
		for _, attempt := range attempts {
			s.refused(attempt.script)
			r.Host("! ls -d " + attempt.path)
		}
		s.must("rm -f .envrc && mkdir -p venv/lib/site-packages/p && touch venv/lib/site-packages/p/AGENTS.md")
		s.end(0)
		events := r.Events(audit.WriteBlocked)
		for i, attempt := range attempts {
			if e := events[min(i, len(events)-1)]; e.Path != r.Workspace+"/"+attempt.path || e.Errno != "EROFS" || e.Source != audit.FromBroker || e.Inferred {
				t.Errorf("%s: got %+v", attempt.script, e)
			}
		}
		if len(events) != len(attempts) || r.Events(audit.UnitStart)[0].Guard != "broker" {
			t.Errorf("%d refusals for %d attempts", len(events), len(attempts))
		}
		// The control. The last attempt is one that the broker takes under any guard.
		for _, attempt := range attempts[:len(attempts)-1] {
			s := startLiveShell(r, "--guard", "mounts")
			s.must(attempt.script + "; ls -d " + attempt.path)
			s.end(123)
			r.Host("rm -rf .github " + attempt.path)
		}
	})
}

func TestTheHostsNewFilesStayAndAreGuarded(t *testing.T) {
	const branches = `git init -qb main; touch f; git add -A; git commit -qm first; git switch -qc other; mkdir -p .vscode .github/workflows a/b
		echo host | tee .envrc .vscode/tasks.json .github/workflows/ci.yml a/b/AGENTS.md; git add -A; git commit -qm second; git switch -q main`
	rootedAndRootless(t, branches, func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r)
		r.Host("git switch -q other")
		r.Eventually("the new files are noticed", func() bool { return strings.Contains(eventPaths(r, audit.PathAppeared), ".vscode") })
		s.end(0)
		wantText(t, "the status", r.Host("git status --porcelain; git switch -q main"), "")
		for _, e := range r.Events(audit.PathAppeared) {
			if e.Actor != audit.ByHost {
				t.Errorf("got %+v", e)
			}
		}
		if report := r.Run("audit").Want(0).Stdout; strings.Contains(strings.ToLower(report), "breach") || strings.Contains(report, "ALERT") {
			t.Errorf("the host's work is a finding:\n%s", report)
		}

		s = startLiveShell(r)
		r.Host("git switch -q other")
		s.refused("echo x >>.envrc", "rm .vscode/tasks.json", "touch .github/workflows/new", "chmod 600 a/b/AGENTS.md", "mv a c", "rm -r a")
		s.end(0)
		wantText(t, "the status", r.Host("git status --porcelain"), "")
	})
}

func TestGuardsFollowAWorkspaceThatIsRenamed(t *testing.T) {
	rootedAndRootless(t, "echo keep >goals; mkdir d", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--protect", "goals")
		s.must("exec 3<d")
		r.Host("cd ..; mv work moved; mkdir work; mv moved/d outside; cd moved; echo host >new; mv new goals")
		s.refused("echo x >.envrc", "echo x >goals")
		s.must("touch free && ! touch /dev/fd/3/AGENTS.md")
		s.end(0)
		wantText(t, "the workspace", r.Host("ls -A ../outside; ls -A ../moved; cat ../moved/goals"), "free\ngoals\nhost\n")
	})
}

func TestAHiddenPatternThatFirstMatchesDuringTheRun(t *testing.T) {
	rootedAndRootless(t, "mkdir -p a/b", func(t *testing.T, r *rig.Rig) {
		const plant = "echo secret | tee .env a/b/.env; mkdir a/keys; echo secret >a/keys/k"
		const read = "cat .env a/b/.env a/keys/k 2>/dev/null; ls a/keys; true"
		s := startLiveShell(r, "--hide", "**/.env", "--hide", "**/keys")
		r.Host(plant)
		wantText(t, "what is read", s.must(read), "")
		s.refused("echo x >a/b/.env", "mv a/b/.env open", "ln a/b/.env open", "mv a/b c")
		s.end(0)
		wantText(t, "without the rules", r.Shell(read).Stdout, "secret\nsecret\nsecret\nk\n")
	})
}

func TestHidingLeavesProcAndTheTerminalAsTheyAre(t *testing.T) {
	rootedAndRootless(t, "touch key", func(t *testing.T, r *rig.Rig) {
		const script = `cat /proc/self/comm /proc/thread-self/comm /proc/sys/net/ipv4/ip_unprivileged_port_start; ls /proc/sys/net/ipv4/conf
			ls -d /proc/[1]; ls /proc | grep -c '^self$'
			echo piped | cat /dev/stdin; cat <(echo substituted); grep -c . /proc/net/dev /proc/1/status
			for f in /proc/1/environ /proc/1/maps /proc/1/task/*/mem /proc/1/fd/0 /proc/1/exe /dev/tty; do head -c1 $f >/dev/null 2>&1 && echo $f; done
			python3 -c 'import pty; pty.spawn(["sh", "-c", "test -t 0 </dev/tty && echo terminal"])' </dev/null`
		want := r.Run("run", "--guard", "mounts", "--", "bash", "-c", script).Want(0).Stdout
		if r.Run("run", "--hide", "key", "--", "bash", "-c", script).Want(0).Prints(want); !strings.Contains(want, "terminal") || strings.Contains(want, "environ") {
			t.Errorf("got %s", want)
		}
	})
}

func TestTheUnitIsKeptFromAFileThatTheHostIsSaving(t *testing.T) {
	r := mountsRig(t, "git init -q; echo old >goals")
	s := startLiveShell(r, "--protect", "goals")
	r.Host("echo >.git/config.lock")
	s.refused("echo x >.git/config.lock", "rm .git/config.lock", "touch t; mv t .git/config.lock", "ln .git/config.lock alias")
	// A file's birth is stamped by a clock that lags, so the age can only come out too high.
	const age = `echo unit >>goals.tmp; echo $(( ($(date +%s%N) - $(stat -c %.9W goals.tmp | tr -d .)) / 1000000 )); rm goals.tmp`
	r.Write("goals.tmp", "host\n")
	if milliseconds, err := strconv.Atoi(strings.TrimSpace(s.must(age))); err != nil || milliseconds < 250 {
		t.Errorf("the unit wrote to it after %d ms (%v)", milliseconds, err)
	}
	s.end(0)
	r.Shell("echo x >.git/config.lock", "--guard", "mounts").Want(0)
}

func TestNoDirectoryCostsAWatch(t *testing.T) {
	r := mountsRig(t, "git init -q; seq 2000 | xargs mkdir")
	for _, guard := range []string{"broker", "mounts"} {
		s := startLiveShell(r, "--guard", guard)
		var watches int
		r.Eventually("directories are watched", func() bool {
			watches, _ = strconv.Atoi(strings.TrimSpace(r.Host(fmt.Sprintf("cat /proc/%d/fdinfo/* | grep -c ^inotify || true", s.cmd.Process.Pid))))
			return watches > 1
		})
		if s.end(0); watches > 20 {
			t.Errorf("%s takes %d watches", guard, watches)
		}
	}
}

func TestAStoppedSupervisorLetsNothingChange(t *testing.T) {
	rootedAndRootless(t, "echo old >goals", func(t *testing.T, r *rig.Rig) {
		suspend := func(flags ...string) *liveShell {
			s := startLiveShell(r, append(flags, "--protect", "goals", "--name", "asleep")...)
			rig.Must(t, s.cmd.Process.Signal(syscall.SIGSTOP))
			r.Eventually("it has stopped", func() bool {
				return r.Host(fmt.Sprintf("cut -d' ' -f3 /proc/%d/task/*/stat | sort -u", s.cmd.Process.Pid)) == "T\n"
			})
			r.Host("echo host >new; mv new goals")
			fmt.Fprintln(s.in, "echo unit >goals; touch .envrc")
			return s
		}
		s := suspend("--timeout", "3s")
		units := r.Marks()
		r.Eventually("the unit has ended itself", func() bool {
			return !slices.ContainsFunc(slices.Collect(maps.Values(rig.Processes(units...))), func(command string) bool { return strings.TrimSpace(command) == "sh" })
		})
		rig.Must(t, s.cmd.Process.Signal(syscall.SIGCONT))
		s.wait(124)

		s = suspend()
		r.Run("stop", "--grace", "0s", "asleep").Want(0)
		_ = s.cmd.Wait() // Either signal may have ended the shell.
		if exits := r.Events(audit.UnitExit); exits[1].Reason != "stopped" {
			t.Errorf("got %+v", exits[1].Exit)
		}
		wantText(t, "the workspace", r.Host("ls -A; cat goals"), "goals\nhost\n")
	})
}

func TestEachReplacementNamesItsActor(t *testing.T) {
	rootedAndRootless(t, "echo old >goals", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--protect", "goals")
		replaced := func(script string) audit.Event {
			hostReplaces(r, script)
			events := r.Events(audit.MountRearmed)
			return events[len(events)-1]
		}
		const save = "echo new >new; mv new goals"
		// A mount of one unit does not stop another from renaming onto the file.
		if e := replaced("supervisor run -- sh -c '" + save + "'"); e.Actor != audit.ByUnit || e.By != r.Units()[1] {
			t.Errorf("by a looser unit: %+v", e)
		}
		if e := replaced(save); e.Actor != audit.ByHost || e.By != "" {
			t.Errorf("by the host: %+v", e)
		}
		if e := replaced("supervisor run --guard mounts -- sh -c '" + save + "'"); e.Actor != audit.ByUnknown {
			t.Errorf("by a unit with no broker: %+v", e)
		}
		s.end(0)
		wantText(t, "journals left", r.Host("ls ../state/journals"), "")
	})
}

func TestACallThatBlocksHoldsUpNoOther(t *testing.T) {
	rootedAndRootless(t, "true", func(_ *testing.T, r *rig.Rig) {
		r.Shell(`for i in $(seq 20); do mkfifo p$i; echo $i >p$i & done
			mkdir d; touch d/f; mv d e; for i in $(seq 20); do cat p$i; done | wc -l; wait
			timeout 0.2 sh -c 'echo >p1'; echo $?
			python3 -c '
import signal
signal.signal(signal.SIGALRM, lambda *_: exit(print("interrupted")))
signal.setitimer(signal.ITIMER_REAL, .2)
open("p1", "w")'
			python3 -c '
import os
if os.fork() == 0:
    while not os.path.exists("ran"): pass
    exit(os.mkdir("beside") or print(open("p3").read()))
for _ in range(1000): os.utime(".")
os.mkdir("ran")
with open("p3", "w") as pipe: pipe.write("after a run")
os.wait()'
			echo >p2 &`).Want(0).Prints("20\n124\ninterrupted\nafter a run\n")
	})
}

// The kernel wakes every waiting worker for each call, so a crowd of them would slow the unit for good.
func TestFewWorkersWaitAfterABurstOfCalls(t *testing.T) {
	t.Parallel()
	const burst = 24
	r := rig.New(t)
	r.Unprivileged()
	unit := r.Background(r.Command("run", "--", "sh", "-c", fmt.Sprintf(`for i in $(seq %d); do mkfifo p$i; : >p$i & done
		until [ -e go ]; do sleep 0.05; done; cat p*; wait; echo served; cat`, burst)))
	threadsIn := func(call int, argument string) (n int) {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", unit.Process.Pid))
		for _, file := range files {
			if text, _ := os.ReadFile(file); strings.HasPrefix(string(text), fmt.Sprint(call, " ")) && strings.Contains(string(text), argument) {
				n++
			}
		}
		return n
	}
	r.Eventually("a worker holds each call", func() bool { return threadsIn(unix.SYS_OPENAT, "") >= burst })
	r.Write("go", "")
	unit.Await("served")
	r.Eventually("one or two workers wait for a call", func() bool {
		n := threadsIn(unix.SYS_IOCTL, fmt.Sprintf(" %#x ", unix.SECCOMP_IOCTL_NOTIF_RECV))
		return threadsIn(unix.SYS_OPENAT, "") == 0 && (n == 1 || n == 2)
	})
	rig.Must(t, unit.Input.Close())
	unit.Finish().Want(0)
}

func TestTheBrokerHasNoMoreRightsThanTheUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		const others = 4242
		rig.Must(t, os.Mkdir(r.Workspace+"/theirs", 0o755))
		r.Write("theirs/f", "keep")
		rig.Must(t, errors.Join(os.Chown(r.Workspace+"/theirs", others, others), os.Chown(r.Workspace+"/theirs/f", others, others)))
		r.Shell(`for try in 'touch theirs/new' 'echo >theirs/f' 'rm -f theirs/f' 'chmod 777 theirs/f' 'touch f; chown 4242 f' 'mknod null c 1 3' \
				'chmod u+s f' 'chmod g+s f' 'echo >/proc/1/fd/1' 'echo >/proc/1/comm' 'touch /proc/1/root/tmp/x'; do
				sh -c "$try" 2>/dev/null && echo "$try"
			done; umask 027; touch mine; stat -c %a:%u mine | sed "s/$(id -u)$/me/"`).Want(0).Prints("640:me\n")
	})
}

func TestSetgidDirectoriesWorkUnderEveryGuard(t *testing.T) {
	rootedAndRootless(t, "true", func(_ *testing.T, r *rig.Rig) {
		for _, flag := range []string{"--guard=broker", "--guard=mounts", "--staged"} {
			r.Shell(`git init -q --shared=group /tmp/repo && mkdir -p d/e && chmod -R g+s d && cp -a d copy && stat -c %A copy/e
				touch f; ! chmod g+s f 2>/dev/null && rm -r d copy f`, flag).Want(0).Prints("drwxr-sr-x\n")
		}
	})
}

func TestOpenat2WorksUnderEveryGuard(t *testing.T) {
	rootedAndRootless(t, "echo keep >AGENTS.md; mkdir d", func(_ *testing.T, r *rig.Rig) {
		r.Write("open.py", `import ctypes, errno, os, struct
c = ctypes.CDLL(None, use_errno=True)
for path, flags, mode in [(b"d", os.O_PATH | os.O_DIRECTORY, 0), (b"AGENTS.md", 0, 0), (b"d/f", os.O_CREAT, 0o644), (b"../x", 0, 0),
        (b"AGENTS.md", os.O_WRONLY, 0), (b"d/s", os.O_CREAT, 0o4755)]:
    fd = c.syscall(437, -100, path, struct.pack("QQQ", flags, mode, 8), ctypes.c_size_t(24))
    print("ok" if fd >= 0 else errno.errorcode[ctypes.get_errno()], end=" ")`)
		for _, flag := range []string{"--guard=broker", "--hide=key", "--guard=mounts", "--staged"} {
			r.Shell("python3 open.py", flag).Want(0, "2 attempts blocked").Prints("ok ok ok EXDEV EROFS EPERM ")
		}
	})
}

func TestSocketsKeepTheirAddresses(t *testing.T) {
	rootedAndRootless(t, "mkdir d", func(_ *testing.T, r *rig.Rig) {
		r.Shell(inPython(`[(s := socket.socket(socket.AF_UNIX), s.bind(p), s.listen(), socket.socket(socket.AF_UNIX).connect(p), print(s.getsockname() == p)) ` +
			`for p in ['s', 'd/s', os.getcwd() + '/t', '/tmp/s', '/var/tmp/s']]`)).Want(0).Prints(strings.Repeat("True\n", 5))
	})
}

func TestAMountedFileCanBeSavedByRename(t *testing.T) {
	rootedAndRootless(t, "echo old >../home/.tool.json", func(t *testing.T, r *rig.Rig) {
		const save = "echo new >~/.tool.json.tmp; mv ~/.tool.json.tmp ~/.tool.json"
		r.Shell(save, "--mount", r.Home+"/.tool.json").Want(1, "Read-only")
		r.Shell(save+"; ls -A ~ | grep tool", "--mount", r.Home+"/.tool.json:rw").Want(0, "nothing blocked").Prints(".tool.json\n")
		wantText(t, "the file", r.Host("cat ~/.tool.json"), "new\n")
	})
}

func TestAMountInsideAHiddenDirectoryIsVisible(t *testing.T) {
	rootedAndRootless(t, "mkdir -p d/ok d/other; echo shown >d/ok/f; echo keep >d/ok/AGENTS.md; echo secret >d/key", func(t *testing.T, r *rig.Rig) {
		for _, guard := range []string{"broker", "mounts"} {
			s := startLiveShell(r, "--guard", guard, "--hide", "d", "--mount", "d/ok:rw")
			wantText(t, "what is seen", s.must("ls d; cat d/ok/f; touch d/ok/new"), "ok\nshown\n")
			s.refused("touch d/new", "echo x >d/ok/AGENTS.md")
			s.end(0)
		}
	})
}

func TestAWorkspaceMountedAfterTheKeeperStarted(t *testing.T) {
	r := mountsRig(t, "mkdir late")
	r.Own()
	const asStranger = "setpriv --reuid 54321 --regid 54321 --clear-groups"
	for _, as := range []string{"", asStranger} {
		// The mounts of this namespace reach no other, as in many containers.
		r.Finish(r.Program("unshare", "-m", "sh", "-ec", `rm -rf ../state; S="`+as+` supervisor"; trap '$S daemon stop --force >&2' EXIT
			$S run -- true; mount -t tmpfs none late; cd late; echo seen >f; $S run -- cat f`)).Want(0).Prints("seen\n")
	}
}

func TestALandlockDomainOfTheUnitsOwnIsNotPretended(t *testing.T) {
	r := mountsRig(t, "true")
	script := inPython(`import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1) > 0)`)
	r.Shell(script).Want(0, "nothing blocked").Prints("False\n")
	r.Shell(script, "--guard", "mounts").Want(0).Prints("True\n")
}

func TestTheUnitCannotMoveItsWorkspaceFromUnderItsRules(t *testing.T) {
	rootedAndRootless(t, "true", func(_ *testing.T, r *rig.Rig) {
		// The rig lies in /tmp, where the directories above the workspace are the unit's own.
		script := "mv " + r.Root + " /tmp/moved; echo x >.envrc"
		r.Shell(script).Want(2, "busy", "Read-only")
		r.Host("! test -e .envrc")
		r.Shell(script, "--guard", "mounts").Want(123)
		r.Host("test -e .envrc")
	})
}

func TestIoctlsThatMakeNamesNeverReachTheFileSystem(t *testing.T) {
	r := mountsRig(t, "true")
	// BTRFS_IOC_SNAP_CREATE_V2, with nothing in it.
	script := inPython(`fcntl.ioctl(os.open('.', 0), 0x50009417, bytearray(4096))`) + " 2>&1 | grep -c 'not supported'"
	r.Shell(script).Prints("1\n")
	r.Shell(script, "--guard", "mounts").Prints("0\n")
}

func TestAKernelWithoutLandlockGetsMountsAndAWarning(t *testing.T) {
	r := mountsRig(t, "echo keep >AGENTS.md")
	// This also starts the keeper, which strace would otherwise wait for.
	if result := r.Shell("true").Want(0); strings.Contains(result.Stderr, "Landlock") {
		t.Fatal(result.Stderr)
	}
	without := func(args ...string) rig.Result {
		return r.Finish(r.Program("strace", append([]string{"-f", "-b", "execve", "-o", "/dev/null", "-e", "trace=landlock_create_ruleset",
			"-e", "inject=landlock_create_ruleset:error=ENOSYS", rig.Binary}, args...)...))
	}
	without("run", "--", "sh", "-c", "! echo x >AGENTS.md").Want(0, "warning: this kernel has no Landlock", "1 attempt blocked")
	if start := r.Events(audit.UnitStart)[1]; start.Guard != "mounts" {
		t.Errorf("got %+v", start.Start)
	}
	if report := without("doctor").Stdout; !strings.Contains(report, "only mounts guard a unit") {
		t.Errorf("got %s", report)
	}
}
