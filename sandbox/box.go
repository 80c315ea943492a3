package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/broker"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/lineage"
	"agent-supervisor/sandbox/internal/seccomp"
	"agent-supervisor/sandbox/internal/unitinit"
)

// Box is one unit's task. It is created, guarded, started and killed, and is
// closed whether those worked or not.
type Box struct {
	config Config
	mode   mode
	task   task
	init   *os.File // a pidfd
	// root is an open handle of the unit's root directory.
	root   int
	filter filter

	// Set by Guard.
	enforcement
	gitGuards
	channel *channel
	// netfilter is a socket that only the init can make, and only before the filter is loaded.
	netfilter    *os.File
	netfilterErr error

	// Set by Start.
	broker   *broker.Broker
	listener *seccomp.Listener
	// pause outlasts the broker's service.
	pause func(func())
	// unconfined lists the places that Landlock leaves to the unit.
	unconfined []string
	watching   sync.WaitGroup
}

// File is something that the init writes before any command runs.
type File struct {
	Path    string
	Content []byte
	// Optional gives way to a file that is there already.
	Optional bool
}

// Create makes a box with its plain binds. No command can run in it yet.
// On a machine with a managed policy, only package supervisor can make one.
func Create(ctx context.Context, launcher Launcher, config Config) (*Box, error) {
	if err := checkManaged(launcher); err != nil {
		return nil, err
	}
	b := &Box{config: config, mode: modeOf(config), root: -1}
	// Launching is mostly waiting for the keeper.
	var compiling errgroup.Group
	compiling.Go(func() error { return b.filter.compile(config, b.mode) })
	task, err := launcher.launch(ctx, config)
	compileErr := compiling.Wait()
	if err != nil {
		return nil, err
	}
	b.task = task
	if err := errors.Join(compileErr, b.holdInit()); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// holdInit takes handles, so that a reused process id can mislead nothing later.
func (b *Box) holdInit() error {
	fd, err := unix.PidfdOpen(b.PID(), unix.PIDFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("the unit's task ended before it started: %w", err)
	}
	b.init = os.NewFile(uintptr(fd), "init")
	return caller.Privileged(func() (err error) {
		if b.root, err = unix.Open(fmt.Sprintf("/proc/%d/root", b.PID()), unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
			return fmt.Errorf("look into the unit: %w", err)
		}
		return nil
	})
}

// PID is the host's id of the unit's init.
func (b *Box) PID() int { return b.task.PID() }

// TaskID is the runtime's name for the task, if it has one.
func (b *Box) TaskID() string { return b.task.ID() }

// connect opens the channel to the init.
func (b *Box) connect(ctx context.Context) {
	b.channel = newChannel(b.task.Channel())
	b.watching.Go(b.attend)
	if b.config.Policy.Network.Mode != policy.HostNetwork {
		b.netfilter, b.netfilterErr = b.socket(ctx, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER)
	}
}

// Start follows Guard. It has the init write files, confine itself and load the filter.
func (b *Box) Start(ctx context.Context, files ...File) (err error) {
	o := b.config.Observer
	if b.unconfined, err = b.mode.free(b); err != nil {
		return err
	}
	b.broker, err = broker.New(broker.Options{
		Scope: b.mode.scope(), Root: b.root, Init: unitInit{b}, InitPID: b.PID(), Free: b.unconfined, StateDir: b.config.StateDir,
		Guards: b.guards, Repos: b.repos, Git: b.git, Views: b.views, Pending: b.pending, Journal: b.journal, Observer: o,
		Lineage: lineage.New(b.config.Policy.Preset), Keep: b.git.Noticing(b.keeper()),
	})
	if err != nil {
		return err
	}
	b.pause = b.broker.Pause
	b.watching.Go(b.views.Prepare)
	setup := unitinit.Setup{Filter: b.filter.program, Confine: b.mode.scope().Changes, Free: b.unconfined, Sockets: b.sockets()}
	for _, f := range files {
		setup.Files = append(setup.Files, unitinit.File{Path: f.Path, Content: f.Content, Optional: f.Optional})
	}
	answer, err := b.channel.call(ctx, unitinit.Request{Setup: &setup})
	if err != nil {
		return err
	}
	if b.listener, err = b.filter.table.Listen(answer.file, handler{b}); err != nil {
		return err
	}
	if b.config.Policy.Mode == policy.Staged {
		b.views.Stage()
	}
	return nil
}

// attend looks after the task until its channel closes.
func (b *Box) attend() {
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
			// An init that someone has stopped would pass on no signal, and report no end. Any other takes no notice.
			b.signal(unix.SIGCONT)
		case <-b.task.Lost():
			// Without the keeper, a mount that vanishes could not be put back.
			b.config.Observer.Failed(keeper.ErrGone)
			return
		case <-b.channel.closed:
			return
		}
	}
}

// OutOfMemory says whether the kernel has killed a process of the unit for memory.
func (b *Box) OutOfMemory() bool { return b.task.OutOfMemory() }

// Runs says whether the unit has a process of this name.
func (b *Box) Runs(name string) bool {
	processes := os.DirFS(fmt.Sprintf("/proc/self/fd/%d/proc", b.root))
	paths, _ := fs.Glob(processes, "[0-9]*/comm") // The pattern is well formed.
	return slices.ContainsFunc(paths, func(path string) bool {
		content, _ := fs.ReadFile(processes, path) // One that has ended has no name.
		return string(content) == name+"\n"
	})
}

// Kill ends every process of the unit. It needs no help from the launcher, and does not wait.
func (b *Box) Kill() { b.signal(unix.SIGKILL) }

func (b *Box) signal(number unix.Signal) {
	if raw, err := b.init.SyscallConn(); err == nil {
		// It fails only if the init is dead already.
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), number, nil, 0) })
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
	b.stopServing()
	return nil
}

// stopServing ends all that works for the unit from outside.
func (b *Box) stopServing() {
	if b.listener != nil {
		b.listener.Close()
	}
	if b.broker != nil {
		b.broker.Close()
	}
	b.listener, b.broker = nil, nil
}

// Close leaves the task for the launcher to delete.
func (b *Box) Close() error {
	if b.views != nil {
		b.views.Close()
	}
	err := b.release()
	if b.pending != nil {
		b.pending.Close()
	}
	b.netfilter.Close()
	b.init.Close()
	if b.channel != nil {
		b.channel.close()
	}
	b.watching.Wait()
	b.task.Close()
	// Without its root, a broker that still serves a stuck process would act on another descriptor.
	if b.listener == nil {
		unix.Close(b.root)
	}
	return err
}
