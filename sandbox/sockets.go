package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/unitinit"
)

// Socket makes a socket in the unit's network, as socket(2) would there. It
// stays in that network, whoever holds it. The box must have been started.
func (b *Box) Socket(ctx context.Context, family, kind, protocol int) (*os.File, error) {
	if family != unix.AF_NETLINK || protocol != unix.NETLINK_NETFILTER {
		return b.socket(ctx, family, kind, protocol)
	}
	if b.netfilter == nil {
		return nil, cmp.Or(b.netfilterErr, errors.ErrUnsupported)
	}
	fd, err := unix.FcntlInt(b.netfilter.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "netfilter"), nil
}

func (b *Box) socket(ctx context.Context, family, kind, protocol int) (*os.File, error) {
	a, err := b.channel.call(ctx, unitinit.Request{Socket: &unitinit.Socket{Family: family, Type: kind, Protocol: protocol}})
	return a.file, err
}
