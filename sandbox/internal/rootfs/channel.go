package rootfs

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/internal/unitinit"
)

// startPatience bounds the wait for an init that never reports.
const startPatience = time.Minute

// Listen makes the socket that an init connects to. Its directory must be private.
func Listen(path string) (*os.File, error) {
	listener, err := wire.Listen(path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Greet returns the connection of an init that is starting.
func Greet(listener *os.File, pid int) (*os.File, error) {
	errEnded := errors.New("the unit's init ended at once; with --image, the supervisor must be a static binary")
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, errEnded
	}
	defer unix.Close(process)
	ready := []unix.PollFd{{Fd: int32(listener.Fd()), Events: unix.POLLIN}, {Fd: int32(process), Events: unix.POLLIN}}
	for deadline := time.Now().Add(startPatience); ready[0].Revents == 0; {
		if _, err := unix.Poll(ready, int(max(time.Until(deadline).Milliseconds(), 0))); errors.Is(err, unix.EINTR) {
			continue
		} else if ready[1].Revents != 0 {
			return nil, errEnded
		} else if ready[0].Revents == 0 {
			return nil, fmt.Errorf("the unit's init did not report within %v", startPatience)
		}
	}
	socket, peer, err := wire.Accept(listener)
	if err == nil && peer != pid {
		return nil, errors.Join(errors.New("the runtime runs the unit apart from the mounts that are verified; use the default runtime"), socket.Close())
	}
	return socket, err
}

// ChannelMount shows the init the socket that Listen made.
func ChannelMount(path string) specs.Mount { return ReadOnly(path, unitinit.ChannelPath) }

// ReadOnly is a bind for a runtime to make. The recursive options, unlike a
// remount, leave alone the flags that a user namespace locks.
func ReadOnly(source, target string) specs.Mount {
	return specs.Mount{Type: "bind", Source: source, Destination: target, Options: []string{"rbind", "rprivate", "rnosuid", "rnodev", "rro"}}
}
