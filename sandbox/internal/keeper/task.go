package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/anypb"

	"agent-supervisor/internal/stall"
	"agent-supervisor/sandbox/internal/rootfs"
)

// DefaultRuntime is runc, by containerd's name for it.
const DefaultRuntime = "io.containerd.runc.v2"

const specType = "types.containerd.io/opencontainers/runtime-spec/1/Spec"

// task is a container and its task.
type task struct {
	id, dir    string
	containerd *containerd
	task       client.Task
	shim       int // its process id
	// namespace is held open so that a reused process id cannot misdirect a mount.
	namespace *os.File
	// channel is the init's connection, until a supervisor has it.
	channel *os.File
}

// runcRoot keeps runc's state with the unit, where delete can find it without containerd.
func (t *task) runcRoot() string { return filepath.Join(t.dir, "runc") }

// create makes a blank task, and returns once its init has connected.
func (t *task) create(c *Container) error {
	if err := os.MkdirAll(t.dir, 0o700); err != nil {
		return err
	}
	listener, err := rootfs.Listen(t.channelPath())
	if err != nil {
		return err
	}
	defer listener.Close()
	ctx, cancel := t.watch()
	defer cancel()
	err = blame(ctx, t.start(ctx, c, listener))
	if stopped := stalled(err, helperRole); stopped != nil {
		kill(stopped.PID, t.foreign)
		return fmt.Errorf("%s, process %d (%s), was stopped, and has been ended; run the command again", helperRole, stopped.PID, stopped.Name)
	}
	return err
}

func (t *task) start(ctx context.Context, c *Container, listener *os.File) (err error) {
	if err := t.newContainer(ctx, c); err != nil {
		return err
	}
	if err := t.openNamespace(); err != nil {
		return fmt.Errorf("the unit's mounts cannot be verified under the runtime %s: %w", c.Runtime, err)
	}
	if err := t.task.Start(ctx); err != nil {
		return fmt.Errorf("containerd could not start the unit: %w", err)
	}
	if t.shim = stall.Look(int(t.task.Pid())).Parent; !t.isHelper(t.shim) {
		t.shim = 0 // It has died already, or is another runtime's.
	}
	// Greet returns when the init dies.
	defer context.AfterFunc(ctx, func() { kill(int(t.task.Pid()), t.foreign) })()
	t.channel, err = rootfs.Greet(listener, int(t.task.Pid()))
	return err
}

func (t *task) newContainer(ctx context.Context, c *Container) error {
	spec, rootfs, err := t.complete(c)
	if err != nil {
		return err
	}
	conn, err := t.containerd.client()
	if err != nil {
		return err
	}
	runtime := client.WithRuntime(c.Runtime, nil)
	if c.Runtime == DefaultRuntime {
		runtime = client.WithRuntime(c.Runtime, &options.Options{Root: t.runcRoot()})
	}
	container, err := conn.NewContainer(ctx, t.id, runtime, func(_ context.Context, _ *client.Client, record *containers.Container) error {
		record.Spec = &anypb.Any{TypeUrl: specType, Value: spec}
		return nil
	})
	if err == nil {
		// The init is handed its pipes directly, so no output passes through the shim.
		t.task, err = container.NewTask(ctx, cio.NullIO, client.WithRootFS(rootfs))
	}
	if err != nil {
		return fmt.Errorf("containerd could not create the unit: %w; \"supervisor doctor\" checks this host", err)
	}
	return nil
}

func (t *task) openNamespace() (err error) {
	if t.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", t.task.Pid())); err != nil {
		return err
	}
	theirs, err := t.namespace.Stat()
	ours, ourErr := os.Stat("/proc/self/ns/mnt")
	if err = errors.Join(err, ourErr); err == nil && os.SameFile(theirs, ours) {
		return errors.New("it gave the unit no mount namespace; use the default runtime")
	}
	return err
}

func (t *task) channelPath() string { return filepath.Join(t.dir, "channel") }

// complete adds to a container's spec all that depends on which task it is, and makes the root.
func (t *task) complete(c *Container) (encoded []byte, root []mount.Mount, err error) {
	var spec specs.Spec
	if err := json.Unmarshal(c.Spec, &spec); err != nil {
		return nil, nil, err
	}
	overlay := []string{"nosuid", "nodev"}
	if c.Rootless {
		overlay = append(overlay, "userxattr")
	}
	// Links keep commas and colons out of the options.
	link := func(name, dir string) string {
		if err == nil {
			err = os.Symlink(dir, filepath.Join(t.dir, name))
		}
		return filepath.Join(t.dir, name)
	}
	if c.Host != nil {
		spec.Root = &specs.Root{Path: filepath.Join(t.dir, "root"), Readonly: true}
		err = c.Host.Seed.Write(spec.Root.Path)
		// The unit's own files in /etc lie over the copy of the host's.
		overlay = append(overlay, "ro", "lowerdir="+spec.Root.Path+"/etc:"+link("etc", c.Host.Settings))
		spec.Mounts = slices.Insert(spec.Mounts, 0, specs.Mount{Type: "overlay", Source: "overlay", Destination: "/etc", Options: overlay})
	} else {
		spec.Root = &specs.Root{Path: "rootfs"}
		// The layer is thrown away, so nothing in it need reach the disk.
		overlay = append(overlay, "volatile", "lowerdir="+link("lower", c.Image.Lower), "upperdir="+link("upper", c.Image.Upper), "workdir="+link("work", c.Image.Work))
		root = []mount.Mount{{Type: "overlay", Source: "overlay", Options: overlay}}
	}
	if err != nil {
		return nil, nil, err
	}
	if spec.Linux.Resources != nil {
		spec.Linux.CgroupsPath = cgroup(t.id)
	}
	spec.Mounts = append(spec.Mounts, rootfs.ChannelMount(t.channelPath()))
	encoded, err = json.Marshal(spec)
	return encoded, root, err
}
