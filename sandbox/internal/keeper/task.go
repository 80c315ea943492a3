package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cio"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/anypb"

	"agent-supervisor/internal/caller"
	"agent-supervisor/mounts/enforce"
)

// DefaultRuntime is runc, by containerd's name for it.
const DefaultRuntime = "io.containerd.runc.v2"

const specType = "types.containerd.io/opencontainers/runtime-spec/1/Spec"

// task is one unit's container and task.
type task struct {
	id, dir    string
	containerd *containerd
	task       client.Task
	// namespace is held open so that a reused process id cannot misdirect a mount.
	namespace *os.File
}

// runcRoot keeps runc's state with the unit, where delete can find it without containerd.
func (t *task) runcRoot() string { return filepath.Join(t.dir, "runc") }

func (t *task) create(c *Container) (int, error) {
	conn, err := t.containerd.client()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	runtime := client.WithRuntime(c.Runtime, nil)
	if c.Runtime == DefaultRuntime {
		runtime = client.WithRuntime(c.Runtime, &options.Options{Root: t.runcRoot()})
	}
	container, err := conn.NewContainer(ctx, t.id, runtime, func(_ context.Context, _ *client.Client, record *containers.Container) error {
		record.Spec = &anypb.Any{TypeUrl: specType, Value: c.Spec}
		return nil
	})
	if err == nil {
		// The init is handed its pipes directly, so no output passes through the shim.
		t.task, err = container.NewTask(ctx, cio.NullIO, client.WithRootFS(c.Rootfs))
	}
	if err != nil {
		return 0, fmt.Errorf("containerd could not create the unit: %w; \"supervisor doctor\" checks this host", err)
	}
	t.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", t.task.Pid()))
	if err != nil {
		return 0, fmt.Errorf("the unit's mounts cannot be verified under the runtime %s: %w", c.Runtime, err)
	}
	return int(t.task.Pid()), nil
}

func (t *task) arm(guards []enforce.Mount) error {
	theirs, err := t.namespace.Stat()
	ours, ourErr := os.Stat("/proc/self/ns/mnt")
	if err := errors.Join(err, ourErr); err != nil {
		return err
	}
	if os.SameFile(theirs, ours) {
		return errors.New("the runtime gave the unit no mount namespace that can be verified; use the default runtime")
	}
	return caller.Privileged(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(t.namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("enter the unit's mount namespace: %w", err)
		}
		return enforce.Arm(guards)
	})
}

func (t *task) start() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := t.task.Start(ctx); err != nil {
		return fmt.Errorf("containerd could not start the unit: %w", err)
	}
	return nil
}
