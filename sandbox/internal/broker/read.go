package broker

import (
	"errors"
	"io/fs"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Once files are hidden, nearly every call opens an ordinary file for reading. Those take a short
// way, with no lock, and no allocation unless the file is missing. It only ever allows: at any doubt
// the call is looked up afresh. So it need not ask whether the caller lives. If not, the file goes to nobody.

// errDoubt sends a call on to the next longer way.
var errDoubt = errors.New("the short way cannot tell")

// readPlain answers the call in hand, if it reads a file of which no rule can have anything to say.
func (w *Worker) readPlain() error {
	at, flags, reads := readOf(w.call.Name, w.call.Arguments)
	if !reads || !w.Reads || w.drafts.AnyOpen() {
		return errDoubt
	}
	defer w.release()
	raw, err := w.readRaw(at.address, unix.PathMax, unix.ENAMETOOLONG)
	if err != nil {
		return errDoubt
	}
	path := borrow(raw)
	fd, err := w.openProgram(path, flags)
	if errors.Is(err, errDoubt) {
		fd, err = w.openInWorkspace(at.dir, path, flags)
	}
	if errors.Is(err, errDoubt) {
		fd, err = w.openAnywhere(at.dir, path, flags)
	}
	if err != nil {
		return err
	}
	return w.give(fd, flags)
}

func readOf(call string, a arguments) (at location, flags int, reads bool) {
	switch call {
	case "openat":
		at, flags = a.at(0, 1), a.int(2)
	case "open":
		at, flags = a.path(0), a.int(1)
	default:
		return at, 0, false
	}
	return at, flags & knownFlags, flags&(writeFlags|temporary|unix.O_PATH|unix.O_EXCL) == 0
}

// borrow is the text in one of the worker's buffers, for as long as that is not filled again.
func borrow(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

// openProgram is for headers and libraries, which are most of what a build reads.
func (w *Worker) openProgram(path string, flags int) (int, error) {
	rest, ok := strings.CutPrefix(path, "/usr/")
	if !ok || rest == "" || w.programs.fd < 0 {
		return -1, errDoubt
	}
	fd, err := safefs.Resolve(w.programs.fd, rest, unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV})
	return fd, orDoubt(err)
}

// orDoubt keeps the one error that is common, and that means the same to us as to the caller.
func orDoubt(err error) error {
	if err == nil || errors.Is(err, unix.ENOENT) {
		return err
	}
	return errDoubt
}

// openInWorkspace is for a path that says where its file is: one that goes down from the workspace, through no link.
func (w *Worker) openInWorkspace(start int, path string, flags int) (int, error) {
	rel, inside := w.fromWorkspace(start, path)
	if !inside || flags&unix.O_DIRECTORY != 0 {
		return -1, errDoubt
	}
	// Nothing but a regular file may be opened before it is judged: the peer of a FIFO would go ahead.
	how := unix.OpenHow{Flags: uint64(flags) | onlyRegular, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if !w.opensRegular {
		how.Flags = uint64(unix.O_PATH | flags&unix.O_NOFOLLOW)
	}
	renames := w.renames.Load()
	fd, err := safefs.Resolve(w.workspace.fd, rel, how)
	if err != nil {
		return -1, orDoubt(err)
	}
	info, err := safefs.StatEntry(fd, "")
	steady := renames%2 == 0 && w.renames.Load() == renames
	plain := err == nil && steady && w.isOrdinary(info) && w.isPlain(w.joinWorkspace(rel), info)
	if plain && w.opensRegular {
		return fd, nil
	}
	defer unix.Close(fd)
	if !plain {
		return -1, errDoubt
	}
	return reopenPlain(fd, flags)
}

// knowsOnlyRegular asks with a path that leads nowhere, since the kernel checks the flags first.
func knowsOnlyRegular() bool {
	_, err := unix.Openat2(-1, "", &unix.OpenHow{Flags: onlyRegular})
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EBADF)
}

func reopenPlain(handle, flags int) (int, error) {
	fd, err := safefs.Reopen(handle, flags&^unix.O_NOFOLLOW)
	if err != nil {
		return -1, errDoubt
	}
	return fd, nil
}

// fromWorkspace returns a path as one from the workspace, if it has no dots on its way.
func (w *Worker) fromWorkspace(start int, path string) (rel string, inside bool) {
	if strings.HasPrefix(path, "/") {
		rel, inside = safefs.Rel(w.workspace.path, path)
	} else {
		rel, inside = strings.TrimPrefix(path, "./"), start == cwd && w.standsInWorkspace()
	}
	return rel, inside && w.workspace.fd >= 0 && rel != "." && fs.ValidPath(rel)
}

// standsInWorkspace says whether that is the caller's current directory. A thread that has once been elsewhere is not asked again.
func (w *Worker) standsInWorkspace() bool {
	if w.findThread() != nil || w.thread.elsewhere {
		return false
	}
	// Only a thread that lives has a current directory.
	info, err := safefs.StatEntry(w.thread.dir, "cwd/")
	w.thread.elsewhere = err != nil || info.ID != w.workspace.ID || info.MountID != w.workspace.MountID
	return !w.thread.elsewhere
}

func (w *Worker) joinWorkspace(rel string) string {
	w.joined = append(w.joined[:0], w.workspace.path...)
	w.joined = append(w.joined, '/')
	w.joined = append(w.joined, rel...)
	return borrow(w.joined)
}

// openAnywhere asks the kernel where the file is once it has been found, so no rename can come in between.
// Its identity would not do, since the host can give a file a hidden name at any time.
func (w *Worker) openAnywhere(start int, path string, flags int) (int, error) {
	handle, err := w.findAnywhere(start, path, flags&unix.O_NOFOLLOW)
	if err != nil {
		return -1, err
	}
	info, err := safefs.StatEntry(handle, "")
	if err != nil || !w.isOrdinary(info) {
		return -1, errDoubt
	}
	if hidesNothing := w.free[info.MountID] || w.programs.isMountOf(info); !hidesNothing {
		raw, err := safefs.ReadPath(handle, &w.buffer)
		path = borrow(raw)
		if err != nil || len(path) < 2 || path[0] != '/' || strings.HasSuffix(path, deleted) || !w.isPlain(path, info) {
			return -1, errDoubt
		}
	}
	return reopenPlain(handle, flags)
}

// findAnywhere has the kernel follow a whole path, where that means the same to us as to the caller.
func (w *Worker) findAnywhere(start int, path string, flags int) (handle int, err error) {
	dir, confined := w.Root, uint64(unix.RESOLVE_IN_ROOT)
	rest := strings.TrimLeft(path, "/")
	if rest == "" {
		return -1, errDoubt
	}
	if !strings.HasPrefix(path, "/") {
		if dir, err = w.startOf(start); err != nil {
			return -1, errDoubt
		}
		confined = unix.RESOLVE_BENEATH
	}
	how := unix.OpenHow{Flags: unix.O_PATH | uint64(flags), Resolve: unix.RESOLVE_NO_SYMLINKS}
	handle, err = w.hold(safefs.Resolve(dir, rest, how))
	if !errors.Is(err, unix.ELOOP) {
		return handle, orDoubt(err)
	}
	// A failure here may only be that of /proc/self, which would mean us.
	how.Resolve = confined | unix.RESOLVE_NO_MAGICLINKS
	if handle, err = w.hold(safefs.Resolve(dir, rest, how)); err != nil {
		return -1, errDoubt
	}
	return handle, nil
}

func (w *Worker) startOf(start int) (int, error) {
	if err := w.findThread(); err != nil {
		return -1, err
	}
	dir, err := w.descriptor(start)
	if err != nil {
		return -1, err
	}
	return dir, w.confirm()
}

// isOrdinary says that a file is the same whoever opens it.
func (b *Broker) isOrdinary(file safefs.Info) bool {
	return (file.Type == unix.DT_REG || file.Type == unix.DT_DIR) && file.Device != b.procDevice
}

// isPlain leaves git's index to the long way, which may have to renew its view.
func (b *Broker) isPlain(path string, file safefs.Info) bool {
	plan := b.Guards.Plan()
	if top, loose := plan.Loose(path); loose && !b.lister.Knows(top, path) {
		return false
	}
	return !strings.HasSuffix(path, "/index") && b.judge.Plain(plan, path, file)
}
