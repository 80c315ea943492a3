// Package tree reads directories that a unit may be changing at the same time.
// Nothing here follows a symbolic link, in any part of a path.
package tree

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Entry is a name in a directory.
type Entry struct {
	Name string
	Ino  uint64
	Type uint8 // unix.DT_DIR and so on
}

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
		if fd, err = unix.Openat2(dir, path, &how); err == nil {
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

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// The offsets in a linux_dirent64.
const (
	lengthAt = 16
	typeAt   = 18
	nameAt   = 19
)

// Read lists an open directory. Unlike os.ReadDir it gives inode numbers, and
// neither sorts nor allocates for each entry, which is most of a walk's cost.
func Read(dir int) ([]Entry, error) {
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	var entries []Entry
	for {
		n, err := unix.Getdents(dir, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			return entries, err
		}
		if entries == nil {
			entries = make([]Entry, 0, n/32)
		}
		names := string(buffer[:n])
		for at := 0; at < n; at += int(binary.NativeEndian.Uint16(buffer[at+lengthAt:])) {
			name := names[at+nameAt:]
			entry := Entry{name[:strings.IndexByte(name, 0)], binary.NativeEndian.Uint64(buffer[at:]), buffer[at+typeAt]}
			if entry.Name == "." || entry.Name == ".." {
				continue
			}
			if entry.Type == unix.DT_UNKNOWN {
				var st unix.Stat_t
				if unix.Fstatat(dir, entry.Name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
					entry.Type = uint8(st.Mode >> 12)
				}
			}
			entries = append(entries, entry)
		}
	}
}

// List lists the directory at path.
func List(path string) ([]Entry, error) {
	fd, err := Open(unix.AT_FDCWD, path, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return Read(fd)
}

// Visit is told of an entry of the directory dir, open as fd. For a directory
// it returns whether to go in.
type Visit func(fd int, dir string, entry Entry) bool

// Walk visits everything below root, and returns the directories that it had no
// permission to read.
func Walk(root string, visit Visit) (closed []string, err error) {
	var walk func(parent int, name, path string) error
	walk = func(parent int, name, path string) error {
		fd, err := Open(parent, name, unix.O_DIRECTORY)
		var entries []Entry
		if err == nil {
			defer unix.Close(fd)
			entries, err = Read(fd)
		}
		if errors.Is(err, fs.ErrPermission) {
			closed = append(closed, path)
		} else if err != nil && !Gone(err) {
			return fmt.Errorf("read %s: %w", path, err)
		}
		for _, entry := range entries {
			if visit(fd, path, entry) && entry.Type == unix.DT_DIR {
				if err := walk(fd, entry.Name, Join(path, entry.Name)); err != nil {
					return err
				}
			}
		}
		return nil
	}
	err = walk(unix.AT_FDCWD, root, root)
	return closed, err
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
	if err := unix.Statx(fd, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, mask, &st); err != nil {
		return Info{}, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	id := ID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, st.Btime.Sec*1e9 + int64(st.Btime.Nsec)}
	return Info{id, uint8(st.Mode >> 12), st.Nlink, st.Uid, int(st.Mnt_id), st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0}, nil
}

// Join is filepath.Join for a clean path and a clean, possibly empty, remainder.
func Join(dir, rel string) string {
	if rel == "" {
		return dir
	}
	return strings.TrimSuffix(dir, "/") + "/" + rel
}

// Rel returns what path adds to dir, if it is dir or lies below it. Both are clean.
func Rel(dir, path string) (string, bool) {
	rest, ok := strings.CutPrefix(path, dir)
	if !ok || rest == "" || dir == "/" {
		return rest, ok
	}
	return rest[1:], rest[0] == '/'
}

// Within says whether path is dir or lies below it.
func Within(dir, path string) bool {
	_, ok := Rel(dir, path)
	return ok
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
	dir, name := Handle(fd)
	n, err := unix.Readlinkat(dir, name, buffer[:])
	return string(buffer[:max(n, 0)]), err
}
