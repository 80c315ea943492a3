package safefs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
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

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// The offsets in a linux_dirent64.
const (
	lengthAt = 16
	typeAt   = 18
	nameAt   = 19
)

// ReadDir lists an open directory. Unlike os.ReadDir it gives inode numbers, and
// neither sorts nor allocates for each entry, which is most of a walk's cost.
func ReadDir(dir int) ([]Entry, error) {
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
	return ReadDir(fd)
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
			entries, err = ReadDir(fd)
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
