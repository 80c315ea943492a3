package safefs

import (
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The broker makes these calls for each of a unit's. Package unix would allocate for every name.

// room holds most paths, with their NUL.
type room [256]byte

func (r *room) path(path string) *byte { return &append(append(r[:0], path...), 0)[0] }

func (r *room) number(fd int) *byte { return &append(strconv.AppendInt(r[:0], int64(fd), 10), 0)[0] }

func result(value, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return -1, errno
	}
	return int(value), nil
}

func openat2(dir int, path string, how *unix.OpenHow) (int, error) {
	if strings.IndexByte(path, 0) >= 0 {
		return -1, unix.EINVAL
	}
	var r room
	return result(unix.Syscall6(unix.SYS_OPENAT2, uintptr(dir), uintptr(unsafe.Pointer(r.path(path))), uintptr(unsafe.Pointer(how)), unix.SizeofOpenHow, 0, 0))
}

// Statx describes one name in an open directory or, with no name, fd itself. It follows no link at that name.
func Statx(fd int, name string, mask int, st *unix.Statx_t) error {
	if strings.IndexByte(name, 0) >= 0 {
		return unix.EINVAL
	}
	const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW
	var r room
	_, err := result(unix.Syscall6(unix.SYS_STATX, uintptr(fd), uintptr(unsafe.Pointer(r.path(name))), flags, uintptr(mask), uintptr(unsafe.Pointer(st)), 0))
	return err
}

// ReadPath is PathOf into a buffer.
func ReadPath(fd int, buffer *[unix.PathMax]byte) ([]byte, error) {
	dir, _ := descriptors() // Without /proc, the call that gets -1 fails.
	var r room
	n, err := result(unix.Syscall6(unix.SYS_READLINKAT, uintptr(dir), uintptr(unsafe.Pointer(r.number(fd))), uintptr(unsafe.Pointer(buffer)), unix.PathMax, 0, 0))
	return buffer[:max(n, 0)], err
}

// Reopen opens the very file that fd is a handle of.
func Reopen(fd, flags int) (int, error) {
	dir, _ := descriptors() // as above
	var r room
	return result(unix.Syscall6(unix.SYS_OPENAT, uintptr(dir), uintptr(unsafe.Pointer(r.number(fd))), uintptr(flags|unix.O_CLOEXEC), 0, 0, 0))
}
