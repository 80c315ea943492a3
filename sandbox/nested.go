package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/wire"
	"agent-supervisor/mounts/enforce"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/nest"
)

// Nested returns a launcher for a program that runs under sudo in a container,
// such as a pod's. It needs no daemon and no runtime. Its tasks need an image,
// and share the limits of that container.
func Nested() Launcher { return nested{} }

type nested struct{}

func (nested) Private() []string { return nil }

func (nested) Check(p *policy.Policy) error {
	if p.Image == policy.HostImage || p.Mode == policy.Staged || p.Network.Mode == policy.HostNetwork || len(p.Devices) > 0 || p.Limits.Pids > 0 {
		return errors.New("a nested unit cannot have the host's image, network or devices, a stage, or a limit on pids")
	}
	return CheckFilter(p.Seccomp)
}

// nestedTask borrows its spec, its root's files and its list of mounts from a containerd task.
type nestedTask struct {
	described task
	dir       string
	listener  *os.File
	namespace *os.File
	*nest.Task
}

func (nested) Launch(_ context.Context, config Config) (_ Task, err error) {
	t := &nestedTask{described: task{Config: config}}
	if t.dir, err = os.MkdirTemp("", "unit"); err != nil {
		return nil, err
	}
	if err := t.create(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *nestedTask) create() (err error) {
	b := &t.described
	program, programErr := os.Executable()
	groups, groupsErr := os.Getgroups()
	user, userErr := caller.Current()
	if err := errors.Join(programErr, groupsErr, userErr); err != nil {
		return err
	}
	b.user, b.groups = user, groups
	upper, work, channel := filepath.Join(t.dir, "upper"), filepath.Join(t.dir, "work"), filepath.Join(t.dir, "channel")
	files := b.seed(nil)
	// These cover whatever links the image has in their places.
	files.dirs = append(files.dirs, "/proc", "/dev", "/sys", "/tmp", "/var/tmp", policy.UnitHome, b.Policy.Workspace)
	if err := cmp.Or(os.Mkdir(work, 0o700), files.write(upper, user)); err != nil {
		return err
	}
	if t.listener, err = wire.Listen(channel); err != nil {
		return err
	}
	spec, err := b.spec(&specs.Root{Path: t.dir}, program, channel)
	if err != nil {
		return err
	}
	overlay := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off,metacopy=off", b.Rootfs, upper, work)
	if t.Task, err = nest.Create(program, nest.Order{Spec: spec, Overlay: overlay}); err != nil {
		return err
	}
	return caller.Privileged(func() (err error) {
		t.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", t.PID()))
		return err
	})
}

func (t *nestedTask) OwnMounts() []string { return t.described.OwnMounts() }

// Lost never closes, since this process does the arming.
func (t *nestedTask) Lost() <-chan struct{} { return nil }

func (t *nestedTask) Arm(_ context.Context, guards []enforce.Mount) error {
	return caller.Privileged(func() error {
		if err := cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Setns(int(t.namespace.Fd()), unix.CLONE_NEWNS)); err != nil {
			return fmt.Errorf("enter the unit's mount namespace: %w", err)
		}
		return enforce.Arm(guards)
	})
}

func (t *nestedTask) Start(ctx context.Context) (*os.File, error) {
	defer t.listener.Close()
	if err := t.Task.Start(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { t.listener.Close() })()
	_ = t.listener.SetDeadline(time.Now().Add(startPatience)) // If it is closed, Accept says so.
	socket, peer, err := wire.Accept(t.listener)
	if err == nil && peer != t.PID() {
		err = errors.Join(errors.New("another process took its channel"), socket.Close())
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("the unit's init did not report: %w", err))
	}
	return socket, nil
}

// OutOfMemory reads the container's own cgroup, in either version.
func (t *nestedTask) OutOfMemory() bool {
	for _, name := range []string{"memory.events", "memory/memory.oom_control"} {
		events, _ := os.ReadFile(filepath.Join(keeper.CgroupRoot, name))
		if _, kills, found := strings.Cut(string(events), "oom_kill "); found {
			return !strings.HasPrefix(kills, "0")
		}
	}
	return false
}

func (t *nestedTask) Close() {
	t.listener.Close()
	t.namespace.Close()
	if t.Task != nil {
		t.Task.Close()
	}
	// The overlay leaves directories that are root's.
	_ = caller.Privileged(func() error { return os.RemoveAll(t.dir) })
}
