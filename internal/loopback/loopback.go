// Package loopback listens and connects inside a unit's network, from outside
// it. A socket stays in the network in which it was made, whoever holds it.
package loopback

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// What a unit knows of its network.
const (
	// Hostname is the unit's own name.
	Hostname = "unit"
	// Resolver is the address of its name server.
	Resolver = "127.53.0.1"
	// Pool holds the resolver, and the addresses that it gives to names.
	Pool = "127.53.0.0/16"
)

// Socket makes a socket in a unit's network, as socket(2) would there.
type Socket func(ctx context.Context, family, kind, protocol int) (*os.File, error)

// Localhost is 127.0.0.1.
func Localhost() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// Listen listens for TCP connections. Port 0 picks a free one.
func (s Socket) Listen(ctx context.Context, at netip.AddrPort) (net.Listener, error) {
	replace := s.replace(ctx, at.Addr(), unix.SOCK_STREAM)
	config := net.ListenConfig{Control: func(network, address string, socket syscall.RawConn) error {
		if err := replace(network, address, socket); err != nil {
			return err
		}
		// Package net set this on the socket that is gone. Without it, ended connections keep the port for a minute.
		return reuseAddress(network, address, socket)
	}}
	return config.Listen(ctx, "tcp", at.String())
}

// Dial makes a TCP connection.
func (s Socket) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{Control: s.replace(ctx, to.Addr(), unix.SOCK_STREAM)}
	return dialer.DialContext(ctx, "tcp", to.String())
}

// DialLocal reaches a server on localhost, which may take only one of IPv4 and IPv6.
func DialLocal(ctx context.Context, dial func(context.Context, netip.AddrPort) (net.Conn, error), port uint16) (net.Conn, error) {
	conn, err := dial(ctx, netip.AddrPortFrom(Localhost(), port))
	if errors.Is(err, syscall.ECONNREFUSED) {
		return dial(ctx, netip.AddrPortFrom(netip.IPv6Loopback(), port))
	}
	return conn, err
}

// Accept fails only once the listener is closed. Anything else, such as a want of descriptors, passes.
func Accept(listener net.Listener) (net.Conn, error) {
	for {
		conn, err := listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (s Socket) listenUDP(ctx context.Context, at netip.AddrPort) (net.PacketConn, error) {
	config := net.ListenConfig{Control: s.replace(ctx, at.Addr(), unix.SOCK_DGRAM)}
	return config.ListenPacket(ctx, "udp", at.String())
}

// replace puts a socket of the unit in place of the one that package net has
// just made on the host, before that is bound or connected.
func (s Socket) replace(ctx context.Context, address netip.Addr, kind int) func(string, string, syscall.RawConn) error {
	return func(_, _ string, hosts syscall.RawConn) error {
		socket, err := s(ctx, familyOf(address), kind, 0)
		if err != nil {
			return err
		}
		defer socket.Close()
		units := int(socket.Fd())
		if err := unix.SetNonblock(units, true); err != nil {
			return err
		}
		return control(hosts, func(fd int) error { return unix.Dup3(units, fd, unix.O_CLOEXEC) })
	}
}

func reuseAddress(_, _ string, socket syscall.RawConn) error {
	return control(socket, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
}

func control(socket syscall.RawConn, f func(fd int) error) (err error) {
	if closed := socket.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

func familyOf(address netip.Addr) int {
	if address.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}
