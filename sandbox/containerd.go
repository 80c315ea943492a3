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

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/unitinit"
)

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

// prepareEncoders has them study the types that a launch sends. That takes milliseconds
// in each process, and a processor is idle while the unit is planned.
var prepareEncoders = sync.OnceFunc(func() {
	keeper.Prepare()
	_, _ = json.Marshal(specs.Spec{}) // A launch would fail too.
	wire.Prepare[unitinit.Request]()
})

func (c containerd) Check(p *policy.Policy) error {
	go prepareEncoders()
	if err := checkHost(c.user); err != nil {
		return err
	}
	if err := checkLimits(p.Limits, c.user); err != nil {
		return err
	}
	if err := c.state.Check(); err != nil {
		return err
	}
	return CheckFilter(p.Seccomp)
}

func (c containerd) Private() []string { return keeper.Places(c.state, c.keeper, c.address) }

// keptTask is a containerd task, which lasts as long as its lease.
type keptTask struct {
	blueprint
	lease *keeper.Lease
	given keeper.Task
}

func (c containerd) launch(ctx context.Context, config Config) (_ task, err error) {
	if !initialised.Load() {
		return nil, errNoInit
	}
	b := &keptTask{blueprint: blueprint{Config: config, user: c.user}}
	var copying errgroup.Group
	if config.Rootfs == "" {
		copying.Go(func() (err error) {
			b.etc, err = hostimage.OpenSettings(ctx, c.state)
			return err
		})
	}
	b.lease, err = keeper.Acquire(ctx, c.keeper, c.address, config.ID)
	var order keeper.Order
	if err = cmp.Or(err, copying.Wait()); err == nil {
		order, err = b.order(c.runtime)
	}
	if err == nil {
		b.given, err = b.lease.Create(ctx, order)
	}
	if err == nil {
		err = b.limitProcesses()
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *keptTask) order(runtime string) (o keeper.Order, err error) {
	spec, err := b.spec()
	if err != nil {
		return o, err
	}
	o = keeper.Order{
		Container: keeper.Container{Runtime: runtime, Rootless: !b.user.Root}, Contents: b.contents(), Service: b.Service, Discard: b.Discard,
		// An image's layer is the unit's own, and a device may have been unplugged by the next run.
		Poolable: b.etc != nil && len(b.Policy.Devices) == 0 && runtime == keeper.DefaultRuntime,
	}
	if b.etc != nil {
		o.Container.Host = &keeper.Host{Seed: b.hostSeed(), Settings: b.etc.Dir, Edition: b.etc.Edition}
	} else if o.Container.Image, err = b.makeLayer(filepath.Join(b.Dir, state.LayerDir)); err != nil {
		return o, err
	}
	o.Container.Spec, err = json.Marshal(spec)
	return o, err
}

func (b *keptTask) ID() string { return b.given.ID }

func (b *keptTask) PID() int { return b.given.PID }

func (b *keptTask) Channel() *os.File { return b.given.Channel }

func (b *keptTask) Lost() <-chan struct{} { return b.lease.Lost }

func (b *keptTask) Arm(ctx context.Context, guards []guard.Mount) error {
	return b.lease.Arm(ctx, guards)
}

func (b *keptTask) Release(ctx context.Context, paths []string) error {
	return b.lease.Release(ctx, paths)
}

func (b *keptTask) Attach(ctx context.Context, a guard.Addition) error { return b.lease.Attach(ctx, a) }

func (b *keptTask) Close() {
	b.given.Channel.Close()
	if b.lease != nil {
		b.lease.Close()
	}
	if b.etc != nil {
		b.etc.Close()
	}
}

// checkHost names what runc would otherwise stumble over, in words of its own.
func checkHost(user caller.User) error {
	if errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS) {
		var name unix.Utsname
		_ = unix.Uname(&name) // It fails only for a bad address.
		return fmt.Errorf("units need the recursive read-only mounts of Linux 5.12 or later, and this host (Linux %s) does not offer them",
			unix.ByteSliceToString(name.Release[:]))
	}
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		return err
	}
	if user.Root && capabilities[0].Permitted&(1<<unix.CAP_SYS_ADMIN) == 0 {
		return errors.New("root may not create namespaces here, as is usual in a container or a pod; " +
			"give that container CAP_SYS_ADMIN and an unconfined profile, or run the supervisor outside it")
	}
	if user.Root && capabilities[0].Permitted&(1<<unix.CAP_SYS_PTRACE) == 0 {
		return errors.New("root may not look into other processes here; give the supervisor CAP_SYS_PTRACE, or run it as an ordinary user")
	}
	return nil
}
