package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// liveShell is a shell in a running unit, so that a test can take turns with it.
type liveShell struct {
	r      *rig.Rig
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	stderr bytes.Buffer
}

func startLiveShell(r *rig.Rig, flags ...string) *liveShell {
	r.T.Helper()
	s := &liveShell{r: r, cmd: r.Command(slices.Concat([]string{"run"}, flags, []string{"--", "sh"})...)}
	s.cmd.Stderr = &s.stderr
	var err error
	s.in, err = s.cmd.StdinPipe()
	rig.Must(r.T, err)
	out, err := s.cmd.StdoutPipe()
	rig.Must(r.T, err)
	s.out = bufio.NewReader(out)
	rig.Must(r.T, r.Launch(s.cmd))
	s.must("true")
	return s
}

// try runs a script in the shell itself, and returns whether it succeeded and what it printed.
func (s *liveShell) try(script string) (bool, string) {
	s.r.T.Helper()
	fmt.Fprintf(s.in, "{ %s\n} </dev/null 2>&1; echo \"=done=$?\"\n", script)
	var output string
	for {
		line, err := s.out.ReadString('\n')
		if err != nil {
			s.r.T.Fatalf("the unit ended during %q: %v\n%s%s", script, s.cmd.Wait(), output, &s.stderr)
		}
		text, status, done := strings.Cut(line, "=done=")
		if output += text; done {
			return status == "0\n", output
		}
	}
}

func (s *liveShell) must(script string) string {
	s.r.T.Helper()
	ok, output := s.try(script)
	if !ok {
		s.r.T.Fatalf("%q failed: %s", script, output)
	}
	return output
}

// refused checks that the kernel turns each script down.
func (s *liveShell) refused(scripts ...string) {
	s.r.T.Helper()
	for _, script := range scripts {
		ok, output := s.try("(" + script + ")")
		if ok || !slices.ContainsFunc([]string{"Read-only file system", "busy", "cross-device"}, func(e string) bool { return strings.Contains(output, e) }) {
			s.r.T.Errorf("%q was not refused: %s", script, output)
		}
	}
}

// wait expects the run to end by itself, and returns its stderr.
func (s *liveShell) wait(status int) string {
	s.r.T.Helper()
	if err := s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != status {
		s.r.T.Fatalf("the run ended with %v, want %d\n%s", err, status, &s.stderr)
	}
	return s.stderr.String()
}

func (s *liveShell) end(status int) string {
	s.r.T.Helper()
	rig.Must(s.r.T, s.in.Close())
	return s.wait(status)
}

// mountsRig is a rig whose workspace a script has filled.
func mountsRig(t *testing.T, script string) *rig.Rig {
	t.Helper()
	t.Parallel()
	r := rig.New(t)
	r.Host(script)
	return r
}

// rootedAndRootless runs a test as root, and as a user who has no privilege.
func rootedAndRootless(t *testing.T, script string, test func(*testing.T, *rig.Rig)) {
	t.Parallel()
	t.Run("root", func(t *testing.T) { test(t, mountsRig(t, script)) })
	t.Run("rootless", func(t *testing.T) {
		r := mountsRig(t, "true")
		r.Unprivileged()
		r.Host(script)
		test(t, r)
	})
}

// eventPaths lists the paths of one kind of event, from the workspace, without repeats.
func eventPaths(r *rig.Rig, kind audit.Kind) string {
	var paths []string
	for _, event := range r.Events(kind) {
		paths = append(paths, strings.TrimPrefix(event.Path, r.Workspace+"/"))
	}
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), " ")
}

func TestProtectedLinks(t *testing.T) {
	rootedAndRootless(t, `mkdir real ../outside; echo a >file; echo b >real/f; echo secret >../outside/f
		ln -s file to-file; ln -s real to-dir; ln -s nothing to-nothing; ln -s ../outside/f to-outside`,
		func(t *testing.T, r *rig.Rig) {
			s := startLiveShell(r, "--protect", "to-*")
			wantText(t, "through the links", s.must("cat to-file to-dir/f"), "a\nb\n")
			s.refused("echo x >to-file", "echo x >file", "rm file", "echo x >to-dir/f", "touch real/new", "mv real r")
			for _, link := range []string{"to-file", "to-dir", "to-nothing", "to-outside"} {
				s.refused("rm "+link, "ln -sfn elsewhere "+link, "mv "+link+" moved")
			}
			s.must("! cat to-outside")
			s.refused("echo planted >to-nothing")
			s.end(0)
			wantText(t, "the workspace", r.Host("ls; cat file real/f"), "file\nreal\nto-dir\nto-file\nto-nothing\nto-outside\na\nb\n")
			r.Shell("echo x >to-file && rm to-dir to-nothing to-outside").Want(0)
		})
}

func TestHardLinksThatAlreadyExist(t *testing.T) {
	r := mountsRig(t, `mkdir -p node_modules/p goals ../store ../out; echo keep >goals/f; echo key >.env
		ln goals/f node_modules/p/alias; ln goals/f ../out/alias; ln goals/f ../store/f; ln .env copy
		echo lib >../store/lib; ln ../store/lib node_modules/p/lib`)
	out := "--mount=" + r.Root + "/out:/out:rw"
	s := startLiveShell(r, "--protect", "goals", "--hide", ".env", out)
	s.refused("echo x >node_modules/p/alias", "echo x >/out/alias", "ln goals/f new", "ln /out/alias /out/new")
	wantText(t, "hidden names", s.must("cat .env copy; rm node_modules/p/lib"), "")
	s.end(0)
	wantText(t, "the file", r.Read("goals/f"), "keep\n")
	r.Shell("echo x >/out/alias", out).Want(0)
	wantText(t, "without the protection", r.Read("goals/f"), "x\n")
}

func TestSecondMountOfAProtectedFile(t *testing.T) {
	r := mountsRig(t, "mkdir -p a/goals/deep; echo keep >a/goals/f; echo key >a/key")
	s := startLiveShell(r, "--protect", "a/goals", "--hide", "a/key",
		"--mount", ".:/again:rw", "--mount", "a/goals/deep:/deep:rw", "--mount", "a/goals/f:/f:rw", "--mount", "a:/ro")
	s.refused("echo x >/again/a/goals/f", "touch /deep/new", "echo x >/f", "mv /again/a /again/b")
	wantText(t, "hidden", s.must("cat /again/a/key /ro/key; touch /again/a/free"), "")
	s.end(0)
	wantText(t, "the files", r.Host("cat a/goals/f; ls a"), "keep\nfree\ngoals\nkey\n")
}

// The host's mounts are made in a namespace of the test's own, which the daemon inherits.
func TestMountsOfTheHost(t *testing.T) {
	r := mountsRig(t, "mkdir -p goals/sub alias free; echo keep >goals/f")
	const attempts = `'for f in goals/sub/f alias/f free/f; do (echo x >$f) 2>/dev/null && echo $f; done; true'`
	r.Finish(r.Program("unshare", "-m", "sh", "-ec", `trap 'supervisor daemon stop --force >&2' EXIT
		mount --bind goals alias; mount -t tmpfs none goals/sub; mount -t tmpfs none free
		supervisor run --protect goals -- sh -c `+attempts+`; cat goals/f
		supervisor run -- sh -c `+attempts)).Want(0).Prints("free/f\nkeep\ngoals/sub/f\nalias/f\nfree/f\n")
}

func TestProtectingTheWholeWorkspace(t *testing.T) {
	rootedAndRootless(t, "mkdir d; echo keep >f", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--protect", ".", "--name", "all")
		s.refused("echo x >f", "touch new", "rmdir d")
		s.must("! touch /proc/1/cwd/new")
		r.Run("exec", "all", "--", "touch", "new").Want(1)
		s.end(0)
		wantText(t, "the workspace", r.Host("ls; cat f"), "d\nf\nkeep\n")
	})
}

func TestDirectoryThatCannotBeListed(t *testing.T) {
	r := mountsRig(t, "mkdir d; echo keep >d/AGENTS.md; chmod 0 d")
	r.Unprivileged()
	r.Shell("chmod 755 d; echo x >d/AGENTS.md").Want(2, "cannot be listed")
	wantText(t, "the file", r.Host("chmod 755 d; cat d/AGENTS.md"), "keep\n")
}

func TestManyGuards(t *testing.T) {
	r := mountsRig(t, "seq 500 | xargs mkdir; for d in *; do : >$d/a.snap; : >$d/b.snap; done")
	const count = `n=0; for f in */*.snap; do test -w $f && n=$((n+1)); done; echo $n`
	r.Shell(count, "--protect", "**/*.snap").Want(0).Prints("0\n")
	r.Shell(count).Want(0).Prints("1000\n")
}

func TestAwkwardNames(t *testing.T) {
	r := mountsRig(t, "true")
	names := []string{"with space", "two\nlines", "caf\xe9", `back\040slash`, "-#,:*", "tab\there\r"}
	for _, name := range names {
		r.Write(name+"/"+name+".md", "keep")
	}
	const attempts = `for f in ./*/*.md; do (echo x >"$f") && echo wrote; mv "${f%/*}" moved && mv moved "${f%/*}" && echo moved; done 2>/dev/null; true`
	r.Shell(attempts, "--protect", "*/*.md").Want(0).Prints("")
	for _, name := range names {
		wantText(t, name, r.Read(name+"/"+name+".md"), "keep")
	}
	r.Shell(attempts).Want(0).Prints(strings.Repeat("wrote\nmoved\n", len(names)))
}

func TestLargeDirectoryIsOneMount(t *testing.T) {
	r := mountsRig(t, "mkdir golden; cd golden; seq 4000 | xargs touch")
	s := startLiveShell(r, "--protect", "golden")
	s.refused("echo x >golden/4000")
	wantText(t, "mounts", s.must("grep -c golden /proc/self/mountinfo"), "1\n")
	s.end(0)
}

func TestWildcardsAndPatternsThatMatchNothing(t *testing.T) {
	r := mountsRig(t, "mkdir -p a/x a/y/z; touch a/x/conf a/y/conf a/y/z/conf")
	s := startLiveShell(r, "--protect", "a/*/conf", "--protect", "tpyo")
	s.refused("echo x >a/x/conf", "echo x >a/y/conf", "mv a/x a/w")
	s.must("echo x >a/y/z/conf")
	if stderr := s.end(0); !strings.Contains(stderr, `"tpyo" (--protect) matches nothing`) {
		t.Errorf("no warning: %s", stderr)
	}
}

func TestPinsLetFilesMove(t *testing.T) {
	rootedAndRootless(t, "git init -q; mkdir -p a/b; touch a/b/AGENTS.md top a/b/low; git add -A; git commit -qm first",
		func(t *testing.T, r *rig.Rig) {
			s := startLiveShell(r)
			s.must("git mv top a/b/ && git mv a/b/low . && ln low a/link")
			s.refused("mv a c", "mv a/b a/c", "mv .git g")
			wantText(t, "what the unit sees of the pins", s.must("ls -A /run/supervisor/mnt"), "")
			s.end(0)
		})
}

const connect = `python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' `

func TestASocketThatTheHostOpensDuringTheRun(t *testing.T) {
	t.Parallel()
	landlock, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host("mkdir ../shared")
		become()
		inside := liveUnit(r, "--mount", r.Root+"/shared:/shared")
		for _, path := range []string{r.Workspace + "/s", r.Root + "/shared/s", r.Root + "/granted"} {
			listener, err := net.Listen("unix", path)
			rig.Must(t, err)
			defer listener.Close()
			rig.Must(t, os.Chmod(path, 0o777))
			r.Host(connect + path)
		}
		for _, path := range []string{"s", "/shared/s"} {
			// Only a newer kernel can refuse it.
			if reached := inside(connect+path).Status == 0; reached != (landlock < 9) {
				t.Errorf("with Landlock %d, reaching %s gives %v", landlock, path, reached)
			}
		}
		for _, target := range []string{r.Root + "/granted", "/tmp/agent", "/run/user/1/agent"} {
			r.Run("allow", "live", "--mount", r.Root+"/granted:"+target).Want(0)
			inside(connect + target).Want(0)
		}
		inside("socat UNIX-LISTEN:own,fork /dev/null >/dev/null 2>&1 &").Want(0)
		r.Eventually("a later command reaches the unit's own socket", func() bool { return inside(connect+"own").Status == 0 })
	})
}

func TestHostSocketsAndStateAreOutOfReach(t *testing.T) {
	r := mountsRig(t, "mkdir ../shared; mkfifo fifo")
	r.Env = append(r.Env, "SUPERVISOR_STATE_DIR="+r.Workspace+"/var/state")
	for _, path := range []string{r.Workspace + "/s", r.Root + "/shared/s"} {
		listener, err := net.Listen("unix", path)
		rig.Must(t, err)
		defer listener.Close()
	}
	s := startLiveShell(r, "--mount", r.Root+"/shared:/shared")
	s.must("! " + connect + "s && ! " + connect + "/shared/s && ! test -p fifo")
	wantText(t, "the state", s.must("ls -A var/state"), "")
	s.refused("touch var/state/x", "mv var v")
	s.end(0)
	r.Shell(connect+"/s", "--mount", r.Root+"/shared/s:/s").Want(0)
	r.Shell("true", "--mount", "var/state/units:/units").Want(125, "control of its supervisor")
}

func TestTwoUnitsInOneRepository(t *testing.T) {
	r := mountsRig(t, "git init -q; echo keep >AGENTS.md; git add -A; git commit -qm first")
	first, second := startLiveShell(r), startLiveShell(r)
	for i, s := range []*liveShell{first, second} {
		s.must(fmt.Sprintf("touch %d && git add -A && git commit -qm more", i))
		s.refused("echo x >AGENTS.md", "touch .git/hooks/pre-commit")
	}
	first.end(0)
	second.refused("echo x >AGENTS.md", "rm AGENTS.md", "mv .git g")
	second.end(0)
	wantText(t, "the commits", r.Host("git rev-list --count HEAD; cat AGENTS.md"), "3\nkeep\n")
}

func TestGuardsHoldOnAnOverlay(t *testing.T) {
	rootedAndRootless(t, "mkdir a; echo keep >a/goals; ln a/goals alias; ln -s a/goals link; echo secret >key", func(t *testing.T, r *rig.Rig) {
		s := startLiveShell(r, "--staged", "--protect", "link", "--hide", "key")
		attempts := []string{"echo x >a/goals", "echo x >alias", "rm link", "mv a b", "rm key"}
		s.refused(attempts...)
		r.Host("echo host >new; mv new a/goals; echo secret >new; mv new key")
		s.refused(attempts...)
		wantText(t, "the hidden file", s.must("cat key; touch a/free"), "")
		s.end(0)
	})
}
