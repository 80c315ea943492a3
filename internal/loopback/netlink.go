package loopback

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
)

const loopbackIndex uint32 = 1

// send has the kernel carry out netlink messages in the unit's network.
//
// The socket's maker has no capability, but for a message with an explicit
// address the kernel looks at the sender alone. That is root, or the owner of
// the user namespace to which the network belongs.
func (s Socket) send(ctx context.Context, protocol int, messages []byte) error {
	socket, err := s(ctx, unix.AF_NETLINK, unix.SOCK_RAW, protocol)
	if err != nil {
		return err
	}
	defer socket.Close()
	fd := int(socket.Fd())
	err = caller.Privileged(func() error { return unix.Sendto(fd, messages, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}) })
	if err != nil {
		return err
	}
	// The work is done by now, and only a failure is answered.
	var answer [unix.SizeofNlMsghdr + unix.SizeofNlMsgerr]byte
	if _, _, err = unix.Recvfrom(fd, answer[:], unix.MSG_DONTWAIT); errors.Is(err, unix.EAGAIN) {
		return nil
	} else if err != nil {
		return err
	}
	return unix.Errno(-int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])))
}

func message(kind, flags uint16, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: unix.NLM_F_REQUEST | flags}
	return append(encode(header), body...)
}

func attribute(kind uint16, value []byte) []byte {
	header := unix.NlAttr{Len: uint16(unix.SizeofNlAttr + len(value)), Type: kind}
	return slices.Concat(encode(header), value, make([]byte, -len(value)&(unix.NLA_ALIGNTO-1)))
}

func encode[T unix.NlMsghdr | unix.NlAttr | unix.RtMsg | unix.IfAddrmsg | uint32](value T) []byte {
	encoded, _ := binary.Append(nil, binary.NativeEndian, value) // These types have a fixed size.
	return encoded
}

// localRoute is "ip route add local ADDRESS dev lo". Without a route, a
// connection fails before any rule sees it.
func localRoute(address netip.Addr) []byte {
	route := unix.RtMsg{
		Family: uint8(familyOf(address)), Dst_len: uint8(address.BitLen()),
		Table: unix.RT_TABLE_LOCAL, Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL,
	}
	return message(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE,
		encode(route), attribute(unix.RTA_DST, address.AsSlice()), attribute(unix.RTA_OIF, encode(loopbackIndex)))
}

// localAddress is "ip address add ADDRESS dev lo".
func localAddress(address netip.Addr) []byte {
	header := unix.IfAddrmsg{
		Family: uint8(familyOf(address)), Prefixlen: uint8(address.BitLen()), Flags: unix.IFA_F_NODAD, Scope: unix.RT_SCOPE_HOST, Index: loopbackIndex,
	}
	return message(unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, encode(header), attribute(unix.IFA_LOCAL, address.AsSlice()))
}
