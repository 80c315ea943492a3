package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// Network is a network namespace with nothing in it but loopback, so that
// nothing in it can reach a real host.
type Network struct{ work chan func() }

// NewNetwork makes a network that ends with the test.
func NewNetwork(t testing.TB) Network {
	t.Helper()
	n := Network{make(chan func())}
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine.
		if unix.Gettid() == os.Getpid() {
			// The main thread never ends, and /proc/self describes it.
			defer runtime.UnlockOSThread()
			done := make(chan struct{})
			go func() { defer close(done); runtime.LockOSThread(); n.serve() }()
			<-done
			return
		}
		n.serve()
	}()
	t.Cleanup(func() { close(n.work) })
	Must(t, n.Do(enterNewNetwork))
	return n
}

func (n Network) serve() {
	for f := range n.work {
		f()
	}
}

func enterNewNetwork() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// Do runs f in the network. The sockets and processes that f makes stay there;
// the goroutines that it starts do not.
func (n Network) Do(f func() error) error {
	done := make(chan error, 1)
	n.work <- func() {
		// A failing test ends the goroutine without a return.
		err := errors.New("the network's thread has ended")
		defer func() { done <- err }()
		err = f()
	}
	return <-done
}

// Socket makes a socket in the network.
func (n Network) Socket(_ context.Context, family, kind, protocol int) (socket *os.File, err error) {
	err = n.Do(func() error {
		fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
		if err == nil {
			socket = os.NewFile(uintptr(fd), "socket")
		}
		return err
	})
	return socket, err
}

// HostNetwork returns the arguments of "run" for a unit with the host's network.
func (r *Rig) HostNetwork() []string {
	r.T.Helper()
	file := filepath.Join(r.Root, "open.yaml")
	Must(r.T, os.WriteFile(file, []byte("version: 1\nworkloads:\n  open:\n    network: {mode: host}\n"), 0o644))
	if r.User != nil {
		Must(r.T, os.Chown(file, Stranger, Stranger))
	}
	return []string{"-f", file, "--workspace", r.Workspace, "open"}
}

// FreePort reserves a loopback port for a program under test to bind. It lies
// below the ports that the kernel hands out, and no other test gets it.
func FreePort(t testing.TB) uint16 {
	t.Helper()
	for port := uint16(21000); port < 32000; port++ {
		claim, err := net.Listen("unix", fmt.Sprintf("@supervisor-test-port-%d", port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if probe, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			Must(t, probe.Close())
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}
