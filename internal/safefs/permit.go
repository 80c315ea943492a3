package safefs

import (
	"strconv"

	"golang.org/x/sys/unix"
)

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
