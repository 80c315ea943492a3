package wire

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

const (
	socketFlags = syscall.SOCK_NONBLOCK | syscall.SOCK_CLOEXEC
	backlog     = 1024
	maxAddress  = 107
)

// Dial connects to the socket at path.
func Dial(path string) (*os.File, error) { return open(path, "connect to", syscall.Connect) }

// Listen creates a socket at path, for Accept.
func Listen(path string) (*os.File, error) {
	return open(path, "listen on", func(fd int, address syscall.Sockaddr) error {
		if err := syscall.Bind(fd, address); err != nil {
			return err
		}
		return syscall.Listen(fd, backlog)
	})
}

func open(path, verb string, attach func(int, syscall.Sockaddr) error) (*os.File, error) {
	address := &syscall.SockaddrUnix{Name: path}
	if len(path) > maxAddress {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		address.Name = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return nil, err
	}
	if err := attach(fd, address); err != nil {
		return nil, errors.Join(&os.PathError{Op: verb, Path: path, Err: err}, syscall.Close(fd))
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Accept waits for a connection, and returns it with the peer's process id.
func Accept(listener *os.File) (*os.File, int, error) {
	var peer int
	err := retry(listener, syscall.RawConn.Read, func(fd int) (err error) {
		peer, _, err = syscall.Accept4(fd, socketFlags)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	socket := os.NewFile(uintptr(peer), listener.Name())
	pid, err := Peer(socket)
	if err != nil {
		return nil, 0, errors.Join(err, socket.Close())
	}
	return socket, pid, nil
}

// retry makes a non-blocking call until the socket is ready for it.
func retry(socket *os.File, wait func(syscall.RawConn, func(uintptr) bool) error, call func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := wait(raw, func(fd uintptr) bool {
		err = call(int(fd))
		return !errors.Is(err, syscall.EAGAIN)
	})
	if waitErr != nil {
		return waitErr
	}
	return err
}

// Peer returns the id of the process at the other end of a connection.
func Peer(socket *os.File) (pid int, err error) {
	err = retry(socket, syscall.RawConn.Write, func(fd int) error {
		credentials, err := syscall.GetsockoptUcred(fd, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
		if err == nil {
			pid = int(credentials.Pid)
		}
		return err
	})
	return pid, err
}
