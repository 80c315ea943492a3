package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"

	"agent-supervisor/internal/caller"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/nest"
	"agent-supervisor/sandbox/internal/rootfs"
)

// Nested returns a launcher for a program that runs under sudo in a container,
// such as a pod's. It needs no daemon and no runtime. Its tasks need an image,
// and share the limits of that container, which the program must set for the policy's.
func Nested() Launcher { return nested{} }

type nested struct{}

func (nested) Private() []string { return nil }

func (nested) Check(p *policy.Policy) error {
	if p.Image == policy.HostImage || p.Mode == policy.Staged || p.Network.Mode == policy.HostNetwork || len(p.Devices)+len(p.Services) > 0 {
		return errors.New("a nested unit cannot have the host's image, network or devices, a stage, or services")
	}
	return CheckFilter(p.Seccomp)
}

type nestedTask struct {
	blueprint
	dir                string
	channel, namespace *os.File
	*nest.Task
}

func (nested) launch(_ context.Context, config Config) (_ task, err error) {
	if !initialised.Load() {
		return nil, errNoInit
	}
	t := &nestedTask{blueprint: blueprint{
		Config: config, ownDirs: []string{"/proc", "/dev", "/sys", "/tmp", "/var/tmp", policy.UnitHome, config.Policy.Workspace},
	}}
	if t.user, err = caller.Current(); err != nil {
		return nil, err
	}
	if t.dir, err = os.MkdirTemp("", "unit"); err != nil {
		return nil, err
	}
	if err = t.create(); err == nil {
		contents := t.contents()
		contents.Runnable = true
		err = contents.Install(t.namespace)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// create makes the blank task.
func (t *nestedTask) create() error {
	spec, specErr := t.spec()
	layers, layerErr := t.makeLayer(t.dir)
	if err := errors.Join(specErr, layerErr); err != nil {
		return err
	}
	channel := filepath.Join(t.dir, "channel")
	listener, err := rootfs.Listen(channel)
	if err != nil {
		return err
	}
	defer listener.Close()
	spec.Root, spec.Mounts = &specs.Root{Path: t.dir}, append(spec.Mounts, rootfs.ChannelMount(channel))
	overlay := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off,metacopy=off", layers.Lower, layers.Upper, layers.Work)
	if t.Task, err = nest.Create(nest.Order{Spec: spec, Overlay: overlay}); err != nil {
		return err
	}
	if t.channel, err = rootfs.Greet(listener, t.PID()); err != nil {
		return err
	}
	return caller.Privileged(func() (err error) {
		t.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", t.PID()))
		return err
	})
}

func (t *nestedTask) ID() string { return "" }

func (t *nestedTask) Channel() *os.File { return t.channel }

// Lost never closes, since this process does the arming.
func (t *nestedTask) Lost() <-chan struct{} { return nil }

func (t *nestedTask) Arm(_ context.Context, guards []guard.Mount) error {
	return rootfs.Inside(t.namespace, func() error { return guard.Arm(guards, t.owner()) })
}

func (t *nestedTask) Release(_ context.Context, paths []string) error {
	return rootfs.Inside(t.namespace, func() error { return guard.Release(paths) })
}

func (t *nestedTask) Attach(context.Context, guard.Addition) error {
	return errors.New("this unit cannot be given a mount while it runs")
}

// OutOfMemory reads the container's own cgroup, in either version.
func (t *nestedTask) OutOfMemory() bool {
	return outOfMemory(keeper.CgroupRoot, keeper.CgroupRoot+"/memory")
}

func (t *nestedTask) Close() {
	t.channel.Close()
	t.namespace.Close()
	if t.Task != nil {
		t.Task.Close()
	}
	// The overlay leaves directories that are root's.
	_ = caller.Privileged(func() error { return os.RemoveAll(t.dir) })
}
