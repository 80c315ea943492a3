// Package sandbox runs one unit as a containerd task: its root and spec, its
// init and filter, and the commands in it.
package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/keeper"
	"agent-supervisor/sandbox/seccomp"
	"agent-supervisor/sandbox/unitinit"
)

// startPatience bounds the wait for an init that never reports.
const startPatience = time.Minute

// Config is what it takes to create a unit.
type Config struct {
	Unit  state.Unit
	User  caller.User
	State state.Dir
	// Keeper is the directory from keeper.Locate.
	Keeper, Address, Runtime string
	// Rootfs is an unpacked image. If it is empty, Host is the image.
	Rootfs  string
	Host    images.Host
	Binds   []mounts.Bind
	Network policy.NetworkMode
	Limits  policy.Limits
	Seccomp seccomp.Table
}

// Box is one unit's task. It goes through Create, Start and Finish, and is
// closed whether those worked or not.
type Box struct {
	Config
	// PID is the init's, on the host.
	PID int

	groups   []int
	lease    *keeper.Lease
	listener *os.File
	init     *os.File // a pidfd
	channel  *channel
	observers
}

// Create makes the task, with its plain mounts. Nothing runs in it yet. That
// is mostly waiting for runc, so the caller's other work is done meanwhile.
func (b *Box) Create(meanwhile func() error) error {
	container, err := b.describe()
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() error { return errors.Join(meanwhile(), b.prepareObservers()) })
	b.PID, err = b.lease.Create(container)
	if err == nil {
		err = b.holdInit()
	}
	return cmp.Or(group.Wait(), err)
}

// describe leases a directory, and puts there what the container refers to.
func (b *Box) describe() (c keeper.Container, err error) {
	program, err := os.Executable()
	if err != nil {
		return c, err
	}
	if b.groups, err = os.Getgroups(); err != nil {
		return c, err
	}
	if b.lease, err = keeper.Acquire(b.Keeper, b.Address, b.Unit.ID); err != nil {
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
	spec, err := json.Marshal(b.spec(root, program, channel))
	return keeper.Container{Runtime: cmp.Or(b.Runtime, keeper.DefaultRuntime), Spec: spec, Rootfs: rootfs}, err
}

func (b *Box) holdInit() error {
	fd, err := unix.PidfdOpen(b.PID, unix.PIDFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("the unit's task ended before it started: %w", err)
	}
	b.init = os.NewFile(uintptr(fd), "init")
	return nil
}

// Arm mounts guards in the unit.
func (b *Box) Arm(guards []mounts.Guard) error { return b.lease.Arm(guards) }

// Start starts the init, and has it write files and load the filter.
func (b *Box) Start(files []unitinit.File, o Observer) error {
	if err := b.startWitness(o); err != nil {
		return err
	}
	// The init is at work before containerd's answer is back.
	failed := make(chan error, 1)
	go func() {
		err := b.lease.Start()
		if err == nil {
			err = errors.Join(b.awaitDeath(), errors.New("the unit's init ended at once; with --image, the supervisor must be a static binary"))
		}
		failed <- err
		b.listener.Close()
	}()
	if err := b.listener.SetDeadline(time.Now().Add(startPatience)); err != nil {
		return <-failed
	}
	socket, peer, err := wire.Accept(b.listener)
	if b.listener.Close() != nil && err != nil {
		return <-failed
	} else if err != nil {
		return fmt.Errorf("the unit's init did not report: %w", err)
	}
	b.channel = newChannel(socket)
	if peer != b.PID {
		return errors.New("the runtime runs the unit apart from the mounts that were verified; use the default runtime")
	}
	go func() {
		// Without the keeper, a mount that vanishes could not be put back.
		select {
		case <-b.lease.Lost:
			o.Failed(keeper.ErrGone)
		case <-b.channel.closed:
		}
	}()
	answer, err := b.channel.call(unitinit.Request{Setup: &unitinit.Setup{Filter: b.filter, Files: files}})
	if err != nil {
		return err
	}
	b.serveFilter(answer.file, o)
	return nil
}

// Kill ends every process of the unit. It needs no help from containerd.
func (b *Box) Kill() {
	if raw, err := b.init.SyscallConn(); err == nil {
		// It fails only if the init is dead already.
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
}

// awaitDeath returns once the init has ended, which it does after all else in the unit.
func (b *Box) awaitDeath() error {
	raw, err := b.init.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		for {
			if n, err := unix.Poll(ready, 0); !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
}

// Finish kills what is left of the unit, and returns when it is dead and all
// its refused calls are recorded.
func (b *Box) Finish() error {
	if b.init == nil {
		return nil
	}
	b.Kill()
	return errors.Join(b.awaitDeath(), b.drainObservers())
}

// Close leaves the task for the keeper to delete.
func (b *Box) Close() {
	b.closeObservers()
	b.listener.Close()
	b.init.Close()
	if b.channel != nil {
		b.channel.conn.Close()
	}
	if b.lease != nil {
		b.lease.Close()
	}
}
