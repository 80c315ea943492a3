// Package safefs is how the supervisor reads, writes and locks files.
//
// The adversary is a unit that changes a directory while we look at it, and
// whoever wrote a repository before it. Reads are bounded, and never wait on a
// FIFO. A function that takes an open directory follows no link, in any part
// of a path; one that takes a path alone says if it does. A write is whole or absent.
package safefs

import (
	"errors"
	"io/fs"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Open opens path below the directory dir. A final link is opened itself, given O_PATH.
func Open(dir int, path string, flags uint64) (int, error) {
	return Resolve(dir, path, unix.OpenHow{Flags: flags | unix.O_NOFOLLOW, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// maxRetries bounds the race with a unit that renames without pause: any rename
// on the host makes a lookup that is confined to a root give up at "..".
const maxRetries = 128

// Resolve is openat2, for a lookup that must keep to the rules in how.Resolve.
// The descriptor is closed on exec.
func Resolve(dir int, path string, how unix.OpenHow) (fd int, err error) {
	how.Flags |= unix.O_CLOEXEC
	for range maxRetries {
		if fd, err = openat2(dir, path, &how); err == nil {
			return fd, nil
		} else if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return -1, &fs.PathError{Op: "open", Path: path, Err: err}
}

// Gone says whether err means that a path does not lead where it once did.
func Gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ESTALE)
}

// ID tells a file from every other, even from a later one with its inode number.
type ID struct {
	Device, Inode uint64
	Born          int64 // in nanoseconds, or zero
}

// Info is what Stat finds.
type Info struct {
	ID
	Type    uint8
	Links   uint32
	UID     uint32
	MountID int
	// MountRoot says that the path is a mount point.
	MountRoot bool
}

// Stat describes path below the directory dir.
func Stat(dir int, path string) (Info, error) {
	fd, err := Open(dir, path, unix.O_PATH)
	if err != nil {
		return Info{}, err
	}
	defer unix.Close(fd)
	return StatEntry(fd, "")
}

// StatEntry describes one name in an open directory or, with no name, fd itself.
func StatEntry(fd int, name string) (Info, error) {
	var st unix.Statx_t
	const mask = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_NLINK | unix.STATX_UID | unix.STATX_BTIME | unix.STATX_MNT_ID
	if err := Statx(fd, name, mask, &st); err != nil {
		return Info{}, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	id := ID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, st.Btime.Sec*1e9 + int64(st.Btime.Nsec)}
	return Info{id, uint8(st.Mode >> 12), st.Nlink, st.Uid, int(st.Mnt_id), st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0}, nil
}

// Cause drops the path from an error, for a message that names it already.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// descriptors is /proc/self/fd, held open to spare each use a lookup.
var descriptors = sync.OnceValues(func() (int, error) {
	return unix.Open("/proc/self/fd", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
})

// Handle names an open file for the calls that take a directory and a path.
// The path is a link that leads to the very file, wherever it is by now.
func Handle(fd int) (dir int, path string) {
	dir, _ = descriptors() // Without /proc, the call that gets -1 fails.
	return dir, strconv.Itoa(fd)
}

// PathOf returns the path of an open file, from the root of its mount namespace.
func PathOf(fd int) (string, error) {
	var buffer [unix.PathMax]byte
	path, err := ReadPath(fd, &buffer)
	return string(path), err
}

// Permit gives the owner of a file or directory all rights to it, and returns
// what takes them back. A failure shows in whatever the caller tries next.
func Permit(dir int, path string) (undo func()) {
	var before uint32
	changed := chmod(dir, path, func(mode uint32) uint32 {
		before = mode
		switch mode & unix.S_IFMT {
		case unix.S_IFDIR:
			return mode | 0o700
		case unix.S_IFREG:
			return mode | 0o400
		}
		return mode
	})
	return func() {
		if changed {
			chmod(dir, path, func(uint32) uint32 { return before })
		}
	}
}

func chmod(dir int, path string, change func(mode uint32) uint32) bool {
	fd := dir
	if path != "." { // looking "." up would need the very permission
		var err error
		if fd, err = Open(dir, path, unix.O_PATH); err != nil {
			return false
		}
		defer unix.Close(fd)
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil {
		return false
	}
	mode := change(st.Mode)
	return mode != st.Mode && unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), mode&^unix.S_IFMT) == nil
}
