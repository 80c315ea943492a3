package stage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

const (
	inUserNamespace = "STAGE_TEST_USERNS"
	onDisk          = "STAGE_TEST_DISK"
)

// TestMain gets the right to mount overlays, which these tests do for real.
func TestMain(m *testing.M) {
	if os.Geteuid() == 0 {
		m.Run()
		return
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), inUserNamespace+"=1", "SUDO_UID=")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// bothMarks runs a test with each kind of overlay that this user can mount.
func bothMarks(t *testing.T, test func(t *testing.T, trusted bool)) {
	t.Run("userxattr", func(t *testing.T) { test(t, false) })
	if os.Getenv(inUserNamespace) == "" {
		t.Run("trusted", func(t *testing.T) { test(t, true) })
	}
}

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// fixture is a workspace and a staged unit in it.
type fixture struct {
	t       tester
	dir     string
	policy  *policy.Policy
	host    *os.Root
	unit    state.Unit
	stage   *Stage
	trusted bool
}

// newFixture prefers memory, since each apply syncs its whole file system. Before
// Linux 6.6, a tmpfs cannot hold an overlay's marks.
func newFixture(t tester, trusted bool, before files) *fixture {
	const memory = "/dev/shm"
	if _, err := unix.Getxattr(memory, "user.absent", nil); errors.Is(err, unix.ENODATA) && os.Getenv(onDisk) == "" {
		return newFixtureIn(t, memory, trusted, before)
	}
	return newFixtureIn(t, os.TempDir(), trusted, before)
}

func newFixtureIn(t tester, parent string, trusted bool, before files) *fixture {
	must(t, caller.Become())
	dir, err := os.MkdirTemp(parent, "stage")
	must(t, err)
	t.Cleanup(func() { must(t, state.Remove(dir)) })
	f := &fixture{t: t, dir: dir, trusted: trusted, policy: &policy.Policy{
		Workspace: dir + `/work, a:b\c`, Mode: policy.Staged,
		Protect: []policy.Rule{{Pattern: "**/AGENTS.md"}, {Pattern: ".github/workflows"}}, Hide: []policy.Rule{{Pattern: "conf/.env"}},
	}}
	must(t, errors.Join(os.Mkdir(f.policy.Workspace, 0o755), os.MkdirAll(dir+"/st,a:te/units", 0o700)))
	f.host, err = os.OpenRoot(f.policy.Workspace)
	must(t, err)
	t.Cleanup(func() { f.host.Close() })
	before.write(t, f.host)
	unit, running, err := state.Dir(dir + "/st,a:te").Reserve(state.Unit{Name: "test", Staged: true})
	must(t, err)
	must(t, unit.Publish())
	must(t, running.Close())
	f.unit = unit
	return f
}

// run lets work loose on the stage's overlay, and returns what it then saw.
func (f *fixture) run(work func(unit *os.Root)) files {
	var err error
	f.stage, err = create(f.unit, f.policy, f.trusted)
	must(f.t, err)
	var root *os.Root
	must(f.t, caller.Privileged(func() (err error) {
		if err := errors.Join(unix.Unshare(unix.CLONE_NEWNS), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")); err != nil {
			return err
		}
		if err := unix.Mount("overlay", f.policy.Workspace, "overlay", 0, strings.Join(f.stage.options(f.stage.workspaceLayer()), ",")); err != nil {
			return err
		}
		root, err = os.OpenRoot(f.policy.Workspace)
		return errors.Join(err, unix.Unmount(f.policy.Workspace, unix.MNT_DETACH))
	}))
	defer root.Close()
	work(root)
	return readFiles(f.t, root)
}

func (f *fixture) seal() Summary {
	protects, err := f.stage.replan(context.Background())
	must(f.t, err)
	summary, err := f.stage.Seal(context.Background(), protects, nil)
	must(f.t, err)
	return summary
}

func (f *fixture) apply(options Options) Result {
	f.t.Helper()
	result, err := Dir(f.unit.Dir).Apply(context.Background(), options)
	must(f.t, err)
	return result
}

func (f *fixture) wantHost(want files) {
	f.t.Helper()
	if got := readFiles(f.t, f.host); !maps.Equal(got, want) {
		f.t.Fatalf("the workspace has\n%q\nwant\n%q", got, want)
	}
}

// wantKept fails unless each file and link of before is still there, or kept.
func (f *fixture) wantKept(before files) {
	f.t.Helper()
	places := []files{readFiles(f.t, f.host)}
	for _, dir := range f.stage.attempts() {
		root, err := os.OpenRoot(dir)
		must(f.t, err)
		places = append(places, readFiles(f.t, root))
		root.Close()
	}
	for name, was := range before {
		if !strings.HasPrefix(was, "dir ") && !slices.ContainsFunc(places, func(place files) bool { return place[name] == was }) {
			f.t.Fatalf("%q, which was %q, is lost", name, was)
		}
	}
}

// files maps paths to "dir MODE", "MODE CONTENT", "-> TARGET" or "special".
type files map[string]string

func (tree files) write(t tester, root *os.Root) {
	t.Helper()
	names := slices.Sorted(maps.Keys(tree))
	for _, name := range names {
		must(t, root.MkdirAll(path.Dir(name), 0o755))
		switch first, rest, _ := strings.Cut(tree[name], " "); first {
		case "dir":
			must(t, root.MkdirAll(name, 0o755))
		case "->":
			must(t, root.Symlink(rest, name))
		default:
			must(t, errors.Join(root.WriteFile(name, []byte(rest), 0o600), root.Chmod(name, octal(first))))
		}
	}
	for _, name := range slices.Backward(names) {
		if mode, ok := strings.CutPrefix(tree[name], "dir "); ok {
			must(t, root.Chmod(name, octal(mode)))
		}
	}
}

func octal(digits string) (mode fs.FileMode) {
	for _, digit := range digits {
		mode = mode<<3 | fs.FileMode(digit-'0')
	}
	return mode
}

func readFiles(t tester, root *os.Root) files {
	t.Helper()
	tree := files{}
	var walk func(string)
	walk = func(dir string) {
		handle, err := root.Open(dir)
		must(t, err)
		names, err := handle.Readdirnames(0)
		must(t, errors.Join(err, handle.Close()))
		for _, name := range names {
			name = path.Join(dir, name)
			info, err := root.Lstat(name)
			must(t, err)
			switch mode := info.Mode(); {
			case mode.IsDir():
				tree[name] = fmt.Sprintf("dir %o", mode.Perm())
				if mode&0o500 == 0o500 {
					walk(name)
				}
			case mode&fs.ModeSymlink != 0:
				target, _ := root.Readlink(name)
				tree[name] = "-> " + target
			case mode.IsRegular():
				content, _ := root.ReadFile(name)
				tree[name] = fmt.Sprintf("%o %s", mode&^fs.ModeType, content)
			default:
				tree[name] = "special"
			}
		}
	}
	walk(".")
	return tree
}
