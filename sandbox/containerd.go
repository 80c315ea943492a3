package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/mounts/enforce"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/keeper"
)

// startPatience bounds the wait for an init that never reports.
const startPatience = time.Minute

// containerd launches tasks through the keeper.
type containerd struct {
	state                    state.Dir
	user                     caller.User
	keeper, address, runtime string
}

// Containerd returns a launcher that uses the daemon at address or, if that is
// empty, a private one that starts on demand. An empty runtime means runc.
// The sources are the host paths that it will be asked to bind.
func Containerd(stateDir, address, runtime string, sources ...string) (_ Launcher, err error) {
	c := containerd{state: state.Dir(stateDir), runtime: cmp.Or(runtime, keeper.DefaultRuntime)}
	if c.user, err = caller.Current(); err != nil {
		return nil, err
	}
	if address != "" {
		if c.address, err = filepath.Abs(address); err != nil {
			return nil, err
		}
	}
	c.keeper, err = keeper.Locate(c.state, c.user, c.address, sources)
	return c, err
}

func (c containerd) Check(p *policy.Policy) error {
	return cmp.Or(checkHost(c.user), checkLimits(p.Limits, c.user), CheckFilter(p.Seccomp))
}

func (c containerd) Private() []string { return keeper.Places(c.state, c.keeper, c.address) }

// task is a containerd task, which lasts as long as its lease.
type task struct {
	Config
	user     caller.User
	groups   []int
	etc      *hostimage.Settings // nil in an image
	lease    *keeper.Lease
	listener *os.File
	pid      int
	starting sync.WaitGroup
}

func (c containerd) Launch(ctx context.Context, config Config) (_ Task, err error) {
	b := &task{Config: config, user: c.user}
	var copying errgroup.Group
	if config.Rootfs == "" {
		copying.Go(func() (err error) {
			b.etc, err = hostimage.OpenSettings(ctx, c.state)
			return err
		})
	}
	b.lease, err = keeper.Acquire(ctx, c.keeper, c.address, config.ID)
	var container keeper.Container
	if err = cmp.Or(err, copying.Wait()); err == nil {
		container, err = b.describe()
	}
	if container.Runtime = c.runtime; err == nil {
		b.pid, err = b.lease.Create(ctx, container)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// describe puts in the lease's directory what the container refers to.
func (b *task) describe() (c keeper.Container, err error) {
	program, err := os.Executable()
	if err != nil {
		return c, err
	}
	if b.groups, err = os.Getgroups(); err != nil {
		return c, err
	}
	root, rootfs, err := b.makeRoot()
	if err != nil {
		return c, err
	}
	channel := filepath.Join(b.lease.Dir, "channel")
	err = caller.Privileged(func() (err error) {
		if b.listener, err = wire.Listen(channel); err != nil {
			return err
		}
		return os.Chmod(channel, 0o666) // Its directory is private.
	})
	if err != nil {
		return c, err
	}
	spec, err := b.spec(root, program, channel)
	if err != nil {
		return c, err
	}
	c.Rootfs = rootfs
	c.Spec, err = json.Marshal(spec)
	return c, err
}

func (b *task) PID() int { return b.pid }

func (b *task) Lost() <-chan struct{} { return b.lease.Lost }

func (b *task) Arm(ctx context.Context, guards []enforce.Mount) error {
	return b.lease.Arm(ctx, guards)
}

func (b *task) Start(ctx context.Context) (*os.File, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer b.listener.Close()
	// The init is at work before containerd's answer is back. Closing the lease ends this wait.
	b.starting.Go(func() {
		if err := b.lease.Start(context.WithoutCancel(ctx)); err != nil {
			giveUp(err)
		}
	})
	defer context.AfterFunc(ctx, func() { b.listener.Close() })()
	_ = b.listener.SetDeadline(time.Now().Add(startPatience)) // If it is closed, Accept says so.
	socket, peer, err := wire.Accept(b.listener)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("the unit's init did not report: %w", err))
	}
	if peer != b.pid {
		socket.Close()
		return nil, errors.New("the runtime runs the unit apart from the mounts that were verified; use the default runtime")
	}
	if err := b.limitProcesses(); err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

func (b *task) Close() {
	b.listener.Close()
	if b.lease != nil {
		b.lease.Close()
	}
	b.starting.Wait()
	if b.etc != nil {
		b.etc.Close()
	}
}
