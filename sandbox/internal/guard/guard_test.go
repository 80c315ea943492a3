//go:build !quick

package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/mountfd"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/journal"
)

// soundBinds is what a runtime should make of the plan in begin.
const soundBinds = "mount --bind -o nosuid,nodev $W $W; mount --bind -o ro,nosuid,nodev $W/../data $W/../target;"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// task is a process in a mount namespace of its own, where a script has made
// the binds. Unlike a real runtime, it can be made to get them wrong.
type task struct {
	t         *testing.T
	workspace string
	pid       int
	// tamper, if set, comes before each arming.
	tamper func([]Mount) ([]Mount, error)
	events chan audit.Event
	lost   chan error
}

func (k *task) PID() int             { return k.pid }
func (k *task) OwnMounts() []string  { return []string{"/"} }
func (k *task) Record(e audit.Event) { k.events <- e }
func (k *task) Lost(err error)       { k.lost <- err }

func (k *task) Attach(context.Context, Addition) error { return errors.ErrUnsupported }

func (k *task) Release(context.Context, []string) error { return errors.ErrUnsupported }

func (k *task) Arm(_ context.Context, guards []Mount) (err error) {
	if k.tamper != nil {
		if guards, err = k.tamper(guards); err != nil {
			return err
		}
	}
	return caller.Privileged(func() error {
		ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", k.pid))
		if err != nil {
			return err
		}
		defer ns.Close()
		must(k.t, unix.Unshare(unix.CLONE_FS))
		must(k.t, unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS))
		return Arm(guards, mountfd.Owner{})
	})
}

// begin enforces a plan with a writable and a read-only bind.
func (k *task) begin() error {
	m := policy.Mount{Source: k.workspace + "/../data", Target: k.workspace + "/../target"}
	layout, err := mounts.Lay(&policy.Policy{Workspace: k.workspace, Protect: []policy.Rule{{Pattern: "{d/f,d/late,absent}"}}, Mounts: []policy.Mount{m}}, mounts.Options{})
	must(k.t, err)
	plan, err := layout.Plan(k.t.Context())
	must(k.t, err)
	state := k.t.TempDir()
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", k.pid), unix.O_PATH|unix.O_CLOEXEC, 0)
	must(k.t, err)
	changes, err := journal.Open(state, "test", []string{k.workspace}, false)
	must(k.t, err)
	k.t.Cleanup(func() { must(k.t, errors.Join(changes.Close(), unix.Close(root))) })
	gs, err := Begin(k.t.Context(), k, layout, plan, Options{
		Mode: Alone{UnitDir: state}, Root: root, Repos: repos.New(fileop.Root(root)), Journal: changes, Observer: k,
	})
	if err == nil {
		k.t.Cleanup(func() {
			defer gs.Close()
			_, err := gs.Appeared(context.Background())
			must(k.t, err)
		})
	}
	return err
}

func newTask(t *testing.T, binds string) *task {
	t.Helper()
	k := &task{t: t, workspace: t.TempDir() + "/w", events: make(chan audit.Event, 100), lost: make(chan error, 1)}
	for _, dir := range []string{"d", "../data", "../target"} {
		must(t, os.MkdirAll(k.workspace+"/"+dir, 0o755))
	}
	must(t, os.WriteFile(k.workspace+"/d/f", nil, 0o644))
	cmd := exec.Command("unshare", "--mount", "sh", "-ec", "mount -t tmpfs none /run; mkdir -p "+PrivateDir+";"+binds+"echo; read end")
	cmd.Env, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH"), "W=" + k.workspace}, os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { in.Close(); _ = cmd.Wait() })
	_, err = out.Read(make([]byte, 1))
	must(t, err)
	k.pid = cmd.Process.Pid
	return k
}

func TestBeginRefusesWrongBinds(t *testing.T) {
	for fault, want := range map[string]string{
		"mount -o remount,bind,rw,nosuid,nodev $W/../target;": "it is writable",
		"mount -o remount,bind,suid $W;":                      "setuid",
		"mount --bind -o ro,nosuid,nodev $W/d $W/../target;":  "does not show",
		"mount -t tmpfs none $W/d;":                           "was not planned",
		"mount --make-shared $W;":                             "shares mounts",
		"umount $W;":                                          "nothing would be protected",
	} {
		if err := newTask(t, soundBinds+fault).begin(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fault, err, want)
		}
	}
}

func TestBeginBelievesOnlyTheKernel(t *testing.T) {
	for _, left := range []mounts.Kind{mounts.Pin, mounts.Protect, mounts.Cover} {
		k := newTask(t, soundBinds)
		k.tamper = func(guards []Mount) ([]Mount, error) {
			return slices.DeleteFunc(guards, func(g Mount) bool { return g.Kind == left }), nil
		}
		// The plan has no cover, so that is the control.
		if err := k.begin(); (err == nil) != (left == mounts.Cover) {
			t.Errorf("with nothing %s: %v", left, err)
		}
	}
}

func TestAFullQueueHidesNoNewFile(t *testing.T) {
	k := newTask(t, soundBinds)
	limit, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must(t, err)
	queue, err := strconv.Atoi(strings.TrimSpace(string(limit)))
	must(t, err)
	var begun atomic.Bool
	// While the watch arms a guard it reads no event.
	k.tamper = func(guards []Mount) ([]Mount, error) {
		if !begun.Swap(false) {
			return guards, nil
		}
		noise := k.workspace + "/noise"
		must(t, os.WriteFile(noise, nil, 0o644))
		for range queue/4 + 1 {
			must(t, errors.Join(os.Rename(noise, noise+"2"), os.Rename(noise+"2", noise)))
		}
		return guards, os.WriteFile(k.workspace+"/d/late", nil, 0o644)
	}
	must(t, k.begin())
	begun.Store(true)
	must(t, os.WriteFile(k.workspace+"/absent", nil, 0o644))
	for _, want := range []string{"/absent", "/d/late"} {
		select {
		case e := <-k.events:
			if e.Kind != audit.PathAppeared || e.Path != k.workspace+want {
				t.Errorf("got %+v, want %s", e, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%s was not noticed", want)
		}
	}
}

func TestWatchStopsTheUnit(t *testing.T) {
	for want, inTheGap := range map[string]func(file string) error{
		"no more mounts":    func(string) error { return errors.New("no more mounts") },
		"it was written to": func(file string) error { return os.WriteFile(file, []byte("unit"), 0o644) },
	} {
		k := newTask(t, soundBinds)
		file := k.workspace + "/d/f"
		var replaced atomic.Bool
		k.tamper = func(guards []Mount) ([]Mount, error) {
			if replaced.Load() && slices.ContainsFunc(guards, func(g Mount) bool { return g.Path == file }) {
				return guards, inTheGap(file)
			}
			return guards, nil
		}
		must(t, k.begin())
		// A file that is seen to appear shows that the directories are being watched.
		must(t, os.WriteFile(k.workspace+"/absent", nil, 0o644))
		if e := <-k.events; e.Kind != audit.PathAppeared || e.Actor != audit.ByUnknown {
			t.Errorf("got %+v", e)
		}
		replaced.Store(true)
		must(t, os.WriteFile(file+".new", nil, 0o644))
		must(t, os.Rename(file+".new", file))
		var err error
		select {
		case err = <-k.lost:
		case <-time.After(time.Minute):
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
