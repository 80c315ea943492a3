package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/unitinit"
)

// dialPatience, in seconds, bounds a connection to a server whose backlog is full.
const dialPatience = 10

var loopback = [4]byte{127, 0, 0, 1}

// Listen listens on the unit's loopback. A socket stays in the network in which
// the init made it, whoever holds it.
func (b *Box) Listen(ctx context.Context, port uint16) (net.Listener, error) {
	file, err := b.socket(ctx, unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd := int(file.Fd())
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback, Port: int(port)}); err != nil {
		return nil, fmt.Errorf("listen on port %d in the unit: %w", port, err)
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, err
	}
	return net.FileListener(file)
}

// Dial connects to the unit's loopback, where some servers take only IPv6.
func (b *Box) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	conn, err := b.dial(ctx, unix.AF_INET, &unix.SockaddrInet4{Addr: loopback, Port: int(port)})
	if errors.Is(err, unix.ECONNREFUSED) {
		return b.dial(ctx, unix.AF_INET6, &unix.SockaddrInet6{Addr: [16]byte(net.IPv6loopback), Port: int(port)})
	}
	return conn, err
}

func (b *Box) dial(ctx context.Context, family int, address unix.Sockaddr) (net.Conn, error) {
	file, err := b.socket(ctx, family, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd := int(file.Fd())
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Sec: dialPatience}); err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, address)
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	return net.FileConn(file)
}

func (b *Box) socket(ctx context.Context, family, kind, protocol int) (*os.File, error) {
	a, err := b.channel.call(ctx, unitinit.Request{Socket: &unitinit.Socket{Family: family, Type: kind, Protocol: protocol}})
	return a.file, err
}
