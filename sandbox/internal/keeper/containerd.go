package keeper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"agent-supervisor/internal/wire"

	"github.com/containerd/containerd/v2/client"
)

// config leaves a private containerd with little but its task service.
const config = `version = 2
root = %[1]q
state = %[2]q
disabled_plugins = [
  "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime", "io.containerd.nri.v1.nri",
  "io.containerd.podsandbox.controller.v1.podsandbox", "io.containerd.internal.v1.opt", "io.containerd.internal.v1.restart",
  "io.containerd.monitor.container.v1.restart", "io.containerd.internal.v1.tracing", "io.containerd.tracing.processor.v1.otlp",
  "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.overlayfs", "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.erofs",
]
[grpc]
address = %[3]q
[debug]
level = "warn"
`

// containerd is the daemon that a keeper uses: the one at address, or its own.
type containerd struct {
	dir, address string
	// number is the id of its process, and closing says that the keeper is ending.
	number  atomic.Int64
	closing atomic.Bool

	mu      sync.Mutex
	conn    *client.Client
	process *os.Process
	exited  chan struct{}
}

func (c *containerd) socket() string {
	if c.address != "" {
		return c.address
	}
	return filepath.Join(c.dir, containerdSocket)
}

func (c *containerd) pid() int { return int(c.number.Load()) }

// client connects if need be, first starting the private containerd if it is not running.
func (c *containerd) client() (*client.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.answers(); err != nil {
		if c.address != "" {
			return nil, fmt.Errorf("no containerd answers at %s (%w); start it, or drop --address and CONTAINERD_ADDRESS to get a private one", c.address, err)
		}
		c.disconnect()
		if err := c.start(); err != nil {
			return nil, err
		}
	}
	if c.conn != nil {
		return c.conn, nil
	}
	var err error
	c.conn, err = client.New(c.socket(), client.WithDefaultNamespace(Namespace), client.WithDefaultRuntime(DefaultRuntime))
	return c.conn, err
}

func (c *containerd) answers() error {
	if c.address == "" && c.process == nil {
		return os.ErrProcessDone
	}
	probe, err := net.Dial("unix", c.socket())
	if err != nil {
		return errors.Unwrap(err)
	}
	defer probe.Close()
	if c.address == "" {
		return nil
	}
	return c.samePIDs(probe.(*net.UnixConn))
}

// samePIDs refuses a daemon whose process ids mean something else here: we
// would guard, and in the end kill, whatever has the number that it reports.
func (c *containerd) samePIDs(daemon *net.UnixConn) error {
	socket, err := daemon.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	pid, err := wire.Peer(socket)
	if err != nil {
		return err
	}
	c.number.Store(int64(pid))
	ours, _ := os.Readlink("/proc/self/ns/pid")
	if theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid)); theirs != ours {
		return errors.New("it runs in another process namespace, so its tasks cannot be verified")
	}
	return nil
}

// missing names a program that a private containerd needs and this host lacks.
func missing() error {
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "runc"} {
		if _, err := exec.LookPath(name); err != nil {
			return fmt.Errorf("%s is not installed, or not on PATH; on Debian or Ubuntu: sudo apt-get install containerd runc", name)
		}
	}
	return nil
}

func (c *containerd) start() error {
	if err := missing(); err != nil {
		return err
	}
	file := filepath.Join(c.dir, "containerd.toml")
	settings := fmt.Appendf(nil, config, filepath.Join(c.dir, "root"), filepath.Join(c.dir, "state"), c.socket())
	if err := os.WriteFile(file, settings, 0o600); err != nil {
		return err
	}
	cmd := exec.Command("containerd", "--config", file)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig goes by the thread that forked, so that one must stay.
		runtime.LockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait()
		close(exited)
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("start containerd: %w", err)
	}
	c.process, c.exited = cmd.Process, exited
	c.number.Store(int64(cmd.Process.Pid))
	ctx, cancel := c.watch()
	defer cancel()
	for c.answers() != nil {
		select {
		case <-time.After(retryInterval):
			continue
		case <-exited:
		case <-ctx.Done():
		}
		c.disconnect()
		if stalled(context.Cause(ctx), containerdRole) != nil {
			return errors.New("containerd was stopped as it started, and has been ended; run the command again")
		}
		log, _ := os.ReadFile(filepath.Join(c.dir, logFile))
		return fmt.Errorf("containerd did not start; \"supervisor doctor\" may say why. Its log ends:\n%s", bytes.TrimSpace(log[max(0, len(log)-1000):]))
	}
	return nil
}

func (c *containerd) status() (Status, error) {
	conn, err := c.client()
	if err != nil {
		return Status{}, err
	}
	ctx, cancel := c.watch()
	defer cancel()
	version, err := conn.Version(ctx)
	s := Status{Address: c.socket(), Private: c.address == "", Version: version.Version}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process != nil {
		s.ContainerdPID = c.process.Pid
	}
	return s, blame(ctx, err)
}

// resume has a private containerd go on. Somebody else's is left as it is.
func (c *containerd) resume() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.process != nil && c.process.Signal(syscall.SIGCONT) == nil
}

func (c *containerd) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disconnect()
}

// disconnect kills a private containerd outright, which it is built to survive.
func (c *containerd) disconnect() {
	if c.conn != nil {
		c.conn.Close()
	}
	if c.process != nil {
		_ = c.process.Kill()
		<-c.exited
	}
	c.conn, c.process = nil, nil
}
