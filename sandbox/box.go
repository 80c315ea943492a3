package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/unitinit"
)

// Box is one unit's task. It is created, guarded, started and killed, and is
// closed whether those worked or not.
type Box struct {
	config Config
	task   Task
	init   *os.File // a pidfd
	filter filter

	// Set by Start.
	channel *channel
	// unconfined lists the places that Landlock leaves to the unit.
	unconfined []string
	// netfilter is a socket that only the init can make, and only before the filter is loaded.
	netfilter    *os.File
	netfilterErr error
	observers
	watching sync.WaitGroup
}

// File is something that the init writes before any command runs.
type File struct {
	Path    string
	Content []byte
	// Optional gives way to a file that is there already.
	Optional bool
}

// Create makes a box with its plain binds. No command can run in it yet.
func Create(ctx context.Context, launcher Launcher, config Config) (*Box, error) {
	b := &Box{config: config}
	// Launching is mostly waiting for the keeper.
	var compiling errgroup.Group
	compiling.Go(func() error { return b.filter.prepare(config) })
	task, err := launcher.Launch(ctx, config)
	if err != nil {
		_ = compiling.Wait()
		return nil, err
	}
	b.task = task
	fd, err := unix.PidfdOpen(task.PID(), unix.PIDFD_NONBLOCK)
	if err != nil {
		err = fmt.Errorf("the unit's task ended before it started: %w", err)
	} else {
		b.init = os.NewFile(uintptr(fd), "init")
	}
	if err = cmp.Or(compiling.Wait(), err); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Task is what to guard before the start.
func (b *Box) Task() Task { return b.task }

// Start has the init write files, confine itself and load the filter.
func (b *Box) Start(ctx context.Context, e *enforce.Enforcer, files []File, o Observer) error {
	setup := unitinit.Setup{Filter: b.filter.program, Confine: b.config.Broker}
	for _, f := range files {
		setup.Files = append(setup.Files, unitinit.File{Path: f.Path, Content: f.Content, Optional: f.Optional})
	}
	var err error
	if setup.Free, err = b.free(); err != nil {
		return err
	}
	b.unconfined = setup.Free
	if err := b.observe(e, setup.Free, o); err != nil {
		return err
	}
	b.channel = newChannel(b.task.Channel())
	b.watching.Go(func() {
		// Without the keeper, a mount that vanishes could not be put back.
		select {
		case <-b.task.Lost():
			o.Failed(keeper.ErrGone)
		case <-b.channel.closed:
		}
	})
	if b.config.Policy.Network.Mode != policy.HostNetwork {
		b.netfilter, b.netfilterErr = b.socket(ctx, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER)
	}
	answer, err := b.channel.call(ctx, unitinit.Request{Setup: &setup})
	if err != nil {
		return err
	}
	b.listen(answer.file)
	return nil
}

// free lists the places in which Landlock leaves the unit alone. Its rules
// extend to all that is mounted below a place, so those with a bind are left out.
func (b *Box) free() ([]string, error) {
	if !b.config.Broker {
		return nil, nil
	}
	isFree := func(path string) bool {
		return !slices.ContainsFunc(b.config.Binds, func(bind mounts.Bind) bool {
			return safefs.Within(path, bind.Target) || safefs.Within(bind.Target, path)
		})
	}
	places := slices.Concat(scratch, b.config.Policy.Devices)
	if !isFree("/dev") {
		var devices []os.DirEntry
		err := caller.Privileged(func() (err error) {
			devices, err = os.ReadDir(fmt.Sprintf("/proc/%d/root/dev", b.task.PID()))
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("list the unit's devices: %w", err)
		}
		for _, device := range devices {
			places = append(places, "/dev/"+device.Name())
		}
	}
	return slices.DeleteFunc(places, func(path string) bool { return !isFree(path) }), nil
}

// OutOfMemory says whether the kernel has killed a process of the unit for memory.
func (b *Box) OutOfMemory() bool { return b.task.OutOfMemory() }

// Kill ends every process of the unit. It needs no help from the launcher, and does not wait.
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
// its refused calls are recorded. It may be called again.
func (b *Box) Finish(ctx context.Context) error {
	b.Kill()
	defer context.AfterFunc(ctx, func() { _ = b.init.SetReadDeadline(time.Now()) })()
	if err := b.awaitDeath(); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return b.drain()
}

// Close leaves the task for the launcher to delete.
func (b *Box) Close() {
	b.netfilter.Close()
	b.init.Close()
	if b.channel != nil {
		b.channel.close()
	}
	b.watching.Wait()
	b.task.Close()
}
