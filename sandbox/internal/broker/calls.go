package broker

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/seccomp"
)

const (
	writeFlags = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC
	setID      = unix.S_ISUID | unix.S_ISGID
	cwd        = unix.AT_FDCWD
	noFollow   = unix.AT_SYMLINK_NOFOLLOW
	// setAttributes is FS_IOC_FSSETXATTR.
	setAttributes = 0x401c5820
)

// unjudged are ioctls that change names or files, and that Landlock does not see.
// A snapshot, for one, would put a whole tree of the unit's at any name.
var unjudged = []uint64{
	0x50009401, 0x5000940e, 0x5000940f, 0x50009417, 0x50009418, 0x5000943f, // btrfs: make and remove subvolumes and snapshots
	0x4020bc10, 0x4020bc11, // bcachefs: the same
	unix.FS_IOC_ENABLE_VERITY,
}

// arguments are a call's registers.
type arguments []uint64

// int is an argument as the kernel reads an int: from the low half alone.
func (a arguments) int(i int) int { return int(int32(a[i])) }

// at is a path, by the arguments that hold its directory and its address.
func (a arguments) at(dir, path int) location { return location{a.int(dir), a[path]} }

func (a arguments) path(i int) location { return location{cwd, a[i]} }

// location is a path in the unit's memory, and the descriptor from which it starts.
type location struct {
	dir     int
	address uint64
}

type handler func(w *Worker, a arguments) error

// handlers holds every call that can change a file, in terms of the few general ones,
// and last those that are only looked at.
var handlers = map[string]handler{
	"open":   func(w *Worker, a arguments) error { return w.open(a.path(0), openHow(a[1], a[2])) },
	"openat": func(w *Worker, a arguments) error { return w.open(a.at(0, 1), openHow(a[2], a[3])) },
	"creat": func(w *Worker, a arguments) error {
		return w.open(a.path(0), openHow(unix.O_CREAT|unix.O_WRONLY|unix.O_TRUNC, a[1]))
	},
	"openat2": func(w *Worker, a arguments) error { return w.openat2(a.at(0, 1), a[2], a[3]) },

	"truncate":  func(w *Worker, a arguments) error { return w.truncate(a.path(0), int64(a[1])) },
	"mkdir":     func(w *Worker, a arguments) error { return w.mkdir(a.path(0), uint32(a[1])) },
	"mkdirat":   func(w *Worker, a arguments) error { return w.mkdir(a.at(0, 1), uint32(a[2])) },
	"mknod":     func(w *Worker, a arguments) error { return w.mknod(a.path(0), uint32(a[1]), a.int(2)) },
	"mknodat":   func(w *Worker, a arguments) error { return w.mknod(a.at(0, 1), uint32(a[2]), a.int(3)) },
	"symlink":   func(w *Worker, a arguments) error { return w.symlink(a[0], a.path(1)) },
	"symlinkat": func(w *Worker, a arguments) error { return w.symlink(a[0], a.at(1, 2)) },
	"link":      func(w *Worker, a arguments) error { return w.link(a.path(0), a.path(1), 0) },
	"linkat":    func(w *Worker, a arguments) error { return w.link(a.at(0, 1), a.at(2, 3), a.int(4)) },
	"unlink":    func(w *Worker, a arguments) error { return w.remove(a.path(0), 0) },
	"rmdir":     func(w *Worker, a arguments) error { return w.remove(a.path(0), unix.AT_REMOVEDIR) },
	"unlinkat":  func(w *Worker, a arguments) error { return w.remove(a.at(0, 1), a.int(2)) },
	"rename":    func(w *Worker, a arguments) error { return w.rename(a.path(0), a.path(1), 0) },
	"renameat":  func(w *Worker, a arguments) error { return w.rename(a.at(0, 1), a.at(2, 3), 0) },
	"renameat2": func(w *Worker, a arguments) error { return w.rename(a.at(0, 1), a.at(2, 3), a.int(4)) },
	"bind":      func(w *Worker, a arguments) error { return w.bind(a.int(0), a[1], a.int(2)) },

	"chmod":     func(w *Worker, a arguments) error { return w.chmod(byPath(a.path(0), 0), uint32(a[1])) },
	"fchmod":    func(w *Worker, a arguments) error { return w.chmod(byDescriptor(a.int(0)), uint32(a[1])) },
	"fchmodat":  func(w *Worker, a arguments) error { return w.chmod(byPath(a.at(0, 1), 0), uint32(a[2])) },
	"fchmodat2": func(w *Worker, a arguments) error { return w.chmod(byPath(a.at(0, 1), a.int(3)), uint32(a[2])) },
	"chown":     func(w *Worker, a arguments) error { return w.chown(byPath(a.path(0), 0), a.int(1), a.int(2)) },
	"lchown":    func(w *Worker, a arguments) error { return w.chown(byPath(a.path(0), noFollow), a.int(1), a.int(2)) },
	"fchown":    func(w *Worker, a arguments) error { return w.chown(byDescriptor(a.int(0)), a.int(1), a.int(2)) },
	"fchownat":  func(w *Worker, a arguments) error { return w.chown(byPath(a.at(0, 1), a.int(4)), a.int(2), a.int(3)) },
	"utime":     func(w *Worker, a arguments) error { return w.setTimes(byPath(a.path(0), 0), a[1], time.Second) },
	"utimes":    func(w *Worker, a arguments) error { return w.setTimes(byPath(a.path(0), 0), a[1], time.Microsecond) },
	"futimesat": func(w *Worker, a arguments) error { return w.setTimes(byEither(a.at(0, 1), 0), a[2], time.Microsecond) },
	"utimensat": func(w *Worker, a arguments) error {
		return w.setTimes(byEither(a.at(0, 1), a.int(3)), a[2], time.Nanosecond)
	},

	"setxattr":     func(w *Worker, a arguments) error { return w.setXattr(byPath(a.path(0), 0), a[1:]) },
	"lsetxattr":    func(w *Worker, a arguments) error { return w.setXattr(byPath(a.path(0), noFollow), a[1:]) },
	"fsetxattr":    func(w *Worker, a arguments) error { return w.setXattr(byDescriptor(a.int(0)), a[1:]) },
	"removexattr":  func(w *Worker, a arguments) error { return w.removeXattr(byPath(a.path(0), 0), a[1]) },
	"lremovexattr": func(w *Worker, a arguments) error { return w.removeXattr(byPath(a.path(0), noFollow), a[1]) },
	"fremovexattr": func(w *Worker, a arguments) error { return w.removeXattr(byDescriptor(a.int(0)), a[1]) },
	"ioctl":        func(w *Worker, a arguments) error { return w.setFlags(a.int(0), uint32(a[1]), a[2]) },

	"execve":   func(w *Worker, a arguments) error { return w.noteCommand(byPath(a.path(0), 0), a[1]) },
	"execveat": func(w *Worker, a arguments) error { return w.noteCommand(byPath(a.at(0, 1), a.int(4)), a[2]) },
	"umask":    func(w *Worker, a arguments) error { return w.noteUmask(uint32(a[0]) & 0o777) },
}

// Watches are the calls that the filter must hand over.
func (s Scope) Watches() []seccomp.Watch {
	var watches []seccomp.Watch
	for _, name := range slices.Sorted(maps.Keys(handlers)) {
		watch := seccomp.Watch{Call: name}
		switch flags, opens := map[string]uint{"open": 1, "openat": 2}[name]; {
		case !s.Changes && (name == "execve" || name == "execveat" || name == "umask"):
			continue
		case opens && s.Lists:
			watch.Argument, watch.Unless = flags, []seccomp.Bits{{Set: unix.O_PATH}}
		case opens && s.Reads:
			watch.Argument, watch.Unless = flags, []seccomp.Bits{{Set: unix.O_PATH}, {Set: unix.O_DIRECTORY, Unset: writeFlags | temporary}}
		case opens:
			watch.Argument, watch.Unless = flags, []seccomp.Bits{{Unset: writeFlags | temporary}}
		case name == "ioctl":
			watch.Argument, watch.Requests = 1, append([]uint64{unix.FS_IOC_SETFLAGS, setAttributes}, unjudged...)
		}
		watches = append(watches, watch)
	}
	return watches
}

// takes says whether a call is the broker's to make. Whatever its scope, those
// are the calls that could make a setuid file in a way that the filter cannot see.
func (s Scope) takes(call *seccomp.Call) bool {
	if s.Changes {
		return true
	}
	switch call.Name {
	case "chmod", "fchmod":
		return call.Arguments[1]&setID != 0
	case "fchmodat", "fchmodat2":
		return call.Arguments[2]&setID != 0
	}
	return call.Name == "openat2"
}
