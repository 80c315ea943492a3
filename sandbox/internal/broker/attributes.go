package broker

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// Landlock does not cover a file's mode, owner, times or attributes, so these
// calls are always made here, wherever the file is.

// subject is the file that a call acts on: by a path, or by a descriptor if it has none.
type subject struct {
	location
	flags int
	open  bool
}

func byPath(at location, flags int) subject { return subject{location: at, flags: flags} }

func byDescriptor(fd int) subject { return subject{location: location{dir: fd}, open: true} }

func byEither(at location, flags int) subject {
	return subject{at, flags, at.address == 0 && at.dir != cwd}
}

func (w *Worker) findFile(s subject) (f file, err error) {
	switch {
	case s.flags&^(noFollow|unix.AT_EMPTY_PATH) != 0 || s.open && s.flags != 0:
		return f, unix.EINVAL
	case s.open && s.dir < 0:
		return f, unix.EBADF
	case s.open:
		f.dir = -1
		f.handle, err = w.descriptor(s.dir)
		return f, err
	}
	l, dir, path, err := w.begin(s.location, 0, s.flags&unix.AT_EMPTY_PATH != 0)
	if err != nil {
		return f, err
	} else if path == "" {
		f.dir, f.handle = -1, dir
		f.info, err = safefs.StatEntry(dir, "")
		return f, err
	}
	n, err := l.parent(dir, path)
	if err != nil {
		return f, err
	}
	flags := 0
	if s.flags&noFollow != 0 {
		flags = unix.O_NOFOLLOW
	}
	if f, err = l.follow(n, flags); err == nil && f.handle < 0 {
		err = unix.ENOENT
	}
	return f, err
}

// alter calls byFD for a subject that is a descriptor, so that the kernel checks it as it would the caller's.
func (w *Worker) alter(s subject, sets fileop.Setting, byFD func(fd int) error, byPath func(path string) error) error {
	f, err := w.findFile(s)
	if err != nil {
		return err
	}
	if sets.Mode&setID != 0 {
		// On a directory these bits only choose the group of new files.
		if info, err := safefs.StatEntry(f.handle, ""); err != nil || info.Type != unix.DT_DIR {
			return errSetID
		}
	}
	if s.open && w.confirmed && !w.witnessing && isWritable(f.handle) {
		// It was judged when it was opened. Tar and cp do this to every file.
		return byFD(f.handle)
	}
	return w.change(fileop.Change{Op: fileop.Alter, Entry: f.entry(), Mode: sets.Mode, Sets: sets}, func(*fileop.Change) error {
		if s.open {
			return byFD(f.handle)
		}
		return byPath("/proc/self/fd/" + strconv.Itoa(f.handle))
	})
}

func isWritable(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && (flags&unix.O_ACCMODE == unix.O_WRONLY || flags&unix.O_ACCMODE == unix.O_RDWR)
}

func (w *Worker) chmod(s subject, mode uint32) error {
	mode &= 0o7777
	if w.setsDraftsMode(s, mode) {
		return nil
	}
	sets := fileop.Setting{Property: fileop.Mode, Mode: mode}
	return w.alter(s, sets, func(fd int) error { return unix.Fchmod(fd, mode) }, func(path string) error { return unix.Chmod(path, mode) })
}

func (w *Worker) chown(s subject, uid, gid int) error {
	sets := fileop.Setting{Property: fileop.Owner, UID: uid, GID: gid}
	return w.alter(s, sets, func(fd int) error { return unix.Fchown(fd, uid, gid) }, func(path string) error { return unix.Chown(path, uid, gid) })
}

// setTimes reads two times whose fractions are in the given unit. With seconds there are no fractions.
func (w *Worker) setTimes(s subject, address uint64, unit time.Duration) error {
	if w.witnessing && s.open {
		// Tar does this to every file, and the times matter only for a record.
		if f, err := w.findFile(s); err == nil && !isReadOnly(new(f.entry())) {
			return errContinue
		}
	}
	var times *[2]unix.Timespec
	if address != 0 {
		size := 16
		if unit == time.Second {
			size = 8
		}
		raw, err := w.readBytes(address, 2*size)
		if err != nil {
			return err
		}
		times = new([2]unix.Timespec)
		for i := range times {
			times[i].Sec = int64(binary.NativeEndian.Uint64(raw[i*size:]))
			if unit == time.Second {
				continue
			}
			fraction := int64(binary.NativeEndian.Uint64(raw[i*size+8:]))
			if unit == time.Microsecond && (fraction < 0 || fraction >= 1e6) {
				return unix.EINVAL
			}
			times[i].Nsec = fraction * int64(unit)
		}
		if times[0].Nsec == unix.UTIME_OMIT && times[1].Nsec == unix.UTIME_OMIT {
			return nil
		}
	}
	return w.alter(s, fileop.Setting{}, func(fd int) error {
		_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(times)), 0, 0, 0)
		return errorOf(errno)
	}, func(path string) error {
		if times == nil {
			return unix.UtimesNanoAt(cwd, path, nil, 0)
		}
		return unix.UtimesNanoAt(cwd, path, times[:], 0)
	})
}

func errorOf(errno unix.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// The kernel's limits on an extended attribute.
const (
	maxXattrName  = 255
	maxXattrValue = 64 << 10
)

// isDriversOwn says whether an attribute is an order to the file system, other than an ACL.
// On NTFS those give a file a second name, or turn it into a link.
func isDriversOwn(name string) bool {
	acls := []string{"system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"}
	return strings.HasPrefix(name, "system.") && !slices.Contains(acls, name)
}

// setXattr takes the arguments that follow the file.
func (w *Worker) setXattr(s subject, a arguments) error {
	name, err := w.readString(a[0], maxXattrName+1, unix.ERANGE)
	switch {
	case err != nil:
		return err
	case isDriversOwn(name):
		return unix.EOPNOTSUPP
	case a[2] > maxXattrValue:
		return unix.E2BIG
	}
	value, err := w.readBytes(a[1], int(a[2]))
	if err != nil {
		return err
	}
	sets := fileop.Setting{Property: fileop.Attribute, Name: name, Value: value}
	return w.alter(s, sets, func(fd int) error { return unix.Fsetxattr(fd, name, value, a.int(3)) },
		func(path string) error { return unix.Setxattr(path, name, value, a.int(3)) })
}

func (w *Worker) removeXattr(s subject, address uint64) error {
	name, err := w.readString(address, maxXattrName+1, unix.ERANGE)
	if err != nil {
		return err
	} else if isDriversOwn(name) {
		return unix.EOPNOTSUPP
	}
	sets := fileop.Setting{Property: fileop.Attribute, Name: name}
	return w.alter(s, sets, func(fd int) error { return unix.Fremovexattr(fd, name) }, func(path string) error { return unix.Removexattr(path, name) })
}

// setFlags is chattr.
func (w *Worker) setFlags(fd int, request uint32, address uint64) error {
	size, ours := map[uint32]int{unix.FS_IOC_SETFLAGS: 4, setAttributes: 28}[request]
	if slices.Contains(unjudged, uint64(request)) {
		return unix.EOPNOTSUPP
	} else if !ours {
		return errContinue
	}
	value, err := w.readBytes(address, size)
	if err != nil {
		return err
	}
	// A driver may read as much as the request's number says, which is a long.
	value = append(value, 0, 0, 0, 0)
	return w.alter(byDescriptor(fd), fileop.Setting{}, func(fd int) error {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(unsafe.Pointer(&value[0])))
		return errorOf(errno)
	}, nil)
}
