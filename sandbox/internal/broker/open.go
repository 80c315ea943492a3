package broker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

const (
	temporary = unix.O_TMPFILE &^ unix.O_DIRECTORY
	// knownFlags are those that the kernel takes. Plain open ignores the others.
	knownFlags = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_NOCTTY | unix.O_TRUNC | unix.O_APPEND | unix.O_NONBLOCK | unix.O_SYNC |
		unix.O_ASYNC | unix.O_DIRECT | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_NOATIME | unix.O_CLOEXEC | unix.O_PATH | unix.O_TMPFILE
	resolveCached = 0x20
	// onlyRegular is OPENAT2_REGULAR, and errNotRegular its EFTYPE.
	onlyRegular   = 1 << 32
	errNotRegular = unix.Errno(134)
)

func openHow(flags, mode uint64) unix.OpenHow {
	return unix.OpenHow{Flags: flags & knownFlags, Mode: mode & 0o7777}
}

// openat2 keeps its flags in memory, so the filter hands over every one.
func (w *Worker) openat2(at location, address, size uint64) error {
	if size < unix.SizeofOpenHow {
		return unix.EINVAL
	} else if size > uint64(os.Getpagesize()) {
		return unix.E2BIG
	}
	raw, err := w.readBytes(address, int(size))
	if err != nil {
		return err
	}
	if len(bytes.Trim(raw[unix.SizeofOpenHow:], "\x00")) > 0 {
		return unix.E2BIG
	}
	var how unix.OpenHow
	if _, err := binary.Decode(raw, binary.NativeEndian, &how); err != nil {
		return err
	}
	// The kernel checks the flags before the path, and this path leads nowhere.
	if _, err := unix.Openat2(-1, "", &how); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EBADF) {
		return err
	}
	switch {
	case how.Mode&setID != 0:
		return errSetID
	case how.Flags&writeFlags == 0 && w.bounded():
		return errContinue
	case how.Resolve&resolveCached != 0:
		return unix.EAGAIN
	}
	return w.open(at, how)
}

// bounded says whether Landlock bounds an open of any path with any flags.
func (w *Worker) bounded() bool { return w.Changes && !w.Reads && w.truncation }

// mayContinue says whether Landlock bounds this open, whatever path the kernel finds in memory.
func (w *Worker) mayContinue(flags int) bool {
	if w.call.Name == "openat2" {
		return w.bounded()
	}
	return w.Changes && (flags&unix.O_ACCMODE == unix.O_WRONLY || flags&unix.O_ACCMODE == unix.O_RDWR || !w.Reads && w.truncation)
}

func (w *Worker) open(at location, how unix.OpenHow) error {
	flags := int(how.Flags)
	if flags&unix.O_PATH != 0 && w.call.Name != "openat2" {
		return errContinue // Such a descriptor can neither read nor write.
	}
	if flags&(unix.O_CREAT|unix.O_DIRECTORY) == unix.O_CREAT|unix.O_DIRECTORY || flags&temporary != 0 && (flags&unix.O_ACCMODE == 0 || flags&unix.O_DIRECTORY == 0) {
		return unix.EINVAL
	}
	l, dir, path, err := w.begin(at, how.Resolve, false)
	if err != nil {
		return err
	}
	fd, err := l.open(dir, path, flags, uint32(how.Mode))
	if err != nil {
		return err
	}
	return w.give(fd, flags)
}

// give makes an open file the call's result, and closes our descriptor of it.
func (w *Worker) give(fd, flags int) error {
	defer unix.Close(fd)
	number, err := w.call.Give(fd, flags&unix.O_CLOEXEC != 0)
	w.result = int64(number)
	return err
}

func (l *lookup) open(dir int, path string, flags int, mode uint32) (int, error) {
	n, err := l.parent(dir, path)
	if err != nil {
		return -1, err
	}
	exclusive := flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL
	f := file{name: n, handle: -1}
	if exclusive && !n.isDots() {
		err = n.creatable()
	} else {
		f, err = l.follow(n, flags)
	}
	if err == nil {
		f, err = l.underListedName(f)
	}
	switch {
	case err != nil:
		return -1, err
	case f.handle >= 0 && exclusive:
		return -1, unix.EEXIST
	case f.info.Type == unix.DT_DIR && flags&unix.O_CREAT != 0:
		return -1, unix.EISDIR
	case f.handle >= 0 && flags&onlyRegular != 0 && f.info.Type != unix.DT_REG:
		return -1, errNotRegular
	case f.handle >= 0:
		return l.openExisting(f, flags&^onlyRegular, mode)
	case flags&unix.O_CREAT == 0:
		return -1, unix.ENOENT
	}
	return l.create(f.name, flags&^onlyRegular, mode)
}

func (w *Worker) create(n name, flags int, mode uint32) (int, error) {
	if w.mayContinue(flags) && w.isFree(n.dir) {
		return -1, errContinue
	} else if err := w.useUmask(); err != nil {
		return -1, err
	} else if err := w.checkRoom(); err != nil {
		return -1, err
	}
	fd, err := w.perform(fileop.Change{Op: fileop.Open, Entry: n.entry(), Flags: flags, Mode: mode}, func(*fileop.Change) (int, error) {
		// What was judged is the making of a file, and not the opening of one that has come since.
		return unix.Openat(n.dir, n.name, flags|unix.O_EXCL|unix.O_CLOEXEC, mode)
	})
	if errors.Is(err, unix.EEXIST) && flags&unix.O_EXCL == 0 {
		err = errAgain
	}
	return fd, err
}

// errBlocks is the outcome of an open that was allowed, but must wait for someone.
var errBlocks = errors.New("the open would block")

func (w *Worker) openExisting(f file, flags int, mode uint32) (int, error) {
	c := fileop.Change{Op: fileop.Open, Entry: f.entry(), Flags: flags, Mode: mode}
	if flags&(unix.O_ACCMODE|unix.O_TRUNC) == 0 {
		c.Op = fileop.Read
	}
	if f.info.Type == unix.DT_FIFO {
		w.waiters.dropDead()
	}
	switch kind := f.info.Type; {
	case w.mayContinue(flags) && (w.free[f.info.MountID] || kind == unix.DT_CHR || kind == unix.DT_FIFO && isPipe(f.handle)):
		return -1, errContinue
	case flags&unix.O_DIRECTORY != 0 && kind != unix.DT_DIR:
		return -1, unix.ENOTDIR
	case flags&unix.O_PATH != 0 && kind != unix.DT_DIR && kind != unix.DT_REG:
		// A descriptor with O_PATH cannot be passed on. One for reading serves where there can be one.
		return -1, unix.ENOSYS
	case kind == unix.DT_LNK:
		return -1, unix.ELOOP
	case w.witnessing && (kind != unix.DT_DIR || flags&temporary != 0) && c.Op == fileop.Open:
		return w.perform(c, nil)
	case w.witnessing:
		return -1, errContinue
	case flags&temporary != 0:
		return w.openTemporary(f, flags, mode)
	case kind == unix.DT_DIR && c.Op == fileop.Open:
		return -1, unix.EISDIR
	}
	flags = flags&^(unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW|unix.O_PATH) | unix.O_NOCTTY | unix.O_CLOEXEC
	if fd, special, err := w.openSpecial(f, flags); special {
		return fd, err
	}
	if c.Op == fileop.Open || f.info.Type == unix.DT_FIFO {
		if err := w.checkRoom(); err != nil {
			return -1, err
		}
	}
	fd, err := w.perform(c, func(*fileop.Change) (int, error) {
		if f.info.Type == unix.DT_FIFO && flags&unix.O_NONBLOCK == 0 {
			return -1, errBlocks
		}
		// A lease on the file would hold up the open, and with it every rename.
		fd, err := safefs.Reopen(f.handle, flags|unix.O_NONBLOCK)
		if err == nil && flags&unix.O_NONBLOCK == 0 {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags) // It only takes O_NONBLOCK away.
		} else if errors.Is(err, unix.EWOULDBLOCK) && flags&unix.O_NONBLOCK == 0 {
			err = errBlocks
		}
		return fd, err
	})
	switch {
	case !errors.Is(err, errBlocks):
		return fd, err
	case f.info.Type == unix.DT_FIFO:
		return w.openBlocking(f, flags)
	}
	// By the time that the lease is given up, the file may have a name under which it must not be written.
	if fd, err = w.openBlocking(f, flags&^unix.O_TRUNC); err != nil {
		return -1, err
	}
	unix.Close(fd)
	return -1, errAgain
}

// openTemporary makes a file with no name, which is judged if it is ever given one.
func (w *Worker) openTemporary(f file, flags int, mode uint32) (int, error) {
	if err := w.confirm(); err != nil {
		return -1, err
	} else if err := w.useUmask(); err != nil {
		return -1, err
	}
	return unix.Openat(f.handle, ".", flags|unix.O_CLOEXEC, mode)
}

func isPipe(handle int) bool { return isOn(handle, unix.PIPEFS_MAGIC) }

func isOn(handle int, fileSystem int64) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(handle, &fs) == nil && fs.Type == fileSystem
}

func (w *Worker) truncate(at location, length int64) error {
	if length < 0 {
		return unix.EINVAL
	}
	f, err := w.findFile(byPath(at, 0))
	switch {
	case err != nil:
		return err
	case w.truncation && w.free[f.info.MountID]:
		return errContinue
	case f.info.Type == unix.DT_DIR:
		return unix.EISDIR
	case f.info.Type != unix.DT_REG:
		return unix.EINVAL
	}
	fd, err := w.hold(w.perform(fileop.Change{Op: fileop.Open, Entry: f.entry(), Flags: unix.O_WRONLY}, func(*fileop.Change) (int, error) {
		return safefs.Reopen(f.handle, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC)
	}))
	if err != nil {
		return err
	}
	if err := w.checkSize(f, length); err != nil {
		return err
	}
	return unix.Ftruncate(fd, length)
}
