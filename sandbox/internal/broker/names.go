package broker

import (
	"cmp"
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
)

// atName is for the calls that make or remove one name.
func (w *Worker) atName(at location, c fileop.Change, do func(dir int, name string) error) error {
	n, err := w.findName(at)
	if err != nil {
		return err
	}
	c.Entry = n.entry()
	w.noteCommits(c)
	switch {
	case n.isDots():
		return do(n.dir, n.name)
	case w.isFree(n.dir):
		return errContinue
	}
	if c.Op == fileop.Make {
		if err := w.useUmask(); err != nil {
			return err
		}
	}
	return w.change(c, func(*fileop.Change) error { return do(n.dir, n.spelt()) })
}

func (w *Worker) mkdir(at location, mode uint32) error {
	c := fileop.Change{Op: fileop.Make, Mode: mode&0o7777 | unix.S_IFDIR}
	return w.atName(at, c, func(dir int, name string) error { return unix.Mkdirat(dir, name, mode) })
}

func (w *Worker) mknod(at location, mode uint32, device int) error {
	if mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.EPERM
	}
	c := fileop.Change{Op: fileop.Make, Mode: mode}
	return w.atName(at, c, func(dir int, name string) error { return unix.Mknodat(dir, name, mode, device) })
}

func (w *Worker) symlink(text uint64, at location) error {
	target, err := w.readPath(text)
	if err != nil {
		return err
	} else if target == "" {
		return unix.ENOENT
	}
	c := fileop.Change{Op: fileop.Symlink, Target: target}
	return w.atName(at, c, func(dir int, name string) error { return unix.Symlinkat(target, dir, name) })
}

func (w *Worker) link(from, to location, flags int) error {
	if flags&^(unix.AT_SYMLINK_FOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return unix.EINVAL
	}
	source := byPath(from, flags&unix.AT_EMPTY_PATH)
	if flags&unix.AT_SYMLINK_FOLLOW == 0 {
		source.flags |= noFollow
	}
	f, err := w.findFile(source)
	if err != nil {
		return err
	}
	return w.atName(to, fileop.Change{Op: fileop.Link, From: new(f.entry())}, func(dir int, name string) error {
		handles, handle := safefs.Handle(f.handle)
		return unix.Linkat(handles, handle, dir, name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (w *Worker) remove(at location, flags int) error {
	if flags&^unix.AT_REMOVEDIR != 0 {
		return unix.EINVAL
	}
	return w.atName(at, fileop.Change{Op: fileop.Remove, Flags: flags}, func(dir int, name string) error { return unix.Unlinkat(dir, name, flags) })
}

func (w *Worker) rename(from, to location, flags int) error {
	if flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE|unix.RENAME_WHITEOUT) != 0 {
		return unix.EINVAL
	}
	source, err := w.findName(from)
	if err != nil {
		return err
	}
	target, err := w.findName(to)
	if err != nil {
		return cmp.Or(source.closed(), err)
	}
	rename := func(flags int) error {
		return unix.Renameat2(source.dir, source.spelt(), target.dir, target.spelt(), uint(flags))
	}
	change := fileop.Change{Op: fileop.Rename, Entry: target.entry(), From: new(source.entry()), Flags: flags}
	w.noteCommits(change)
	switch {
	case source.isDots() || target.isDots():
		return rename(flags)
	case w.isFree(source.dir) && w.isFree(target.dir) && !isMountPoint(target):
		return errContinue
	}
	return w.change(change, func(c *fileop.Change) error {
		if !spelling.Alike(target.name, c.Name) {
			target.name = c.Name // The file would otherwise be known by its short name alone.
		}
		err := rename(c.Flags)
		if errors.Is(err, unix.EXDEV) && w.crossesSplit(c) {
			err = renameOnHost(c, source.spelt(), target.spelt())
		}
		switch {
		case c.Flags == flags:
		case errors.Is(err, unix.EEXIST):
			return errAgain
		case errors.Is(err, unix.EINVAL):
			return rename(flags) // The file system knows no RENAME_NOREPLACE.
		}
		return err
	})
}

func isMountPoint(n name) bool {
	info, _ := safefs.StatEntry(n.dir, n.name) // There may be nothing.
	return info.MountRoot
}

// bind makes a name only for a Unix socket that is given a path.
func (w *Worker) bind(fd int, address uint64, size int) error {
	const pathAt = 2
	if size <= pathAt || size > unix.SizeofSockaddrUnix {
		return errContinue
	}
	raw, err := w.readBytes(address, size)
	if err != nil || binary.NativeEndian.Uint16(raw) != unix.AF_UNIX || raw[pathAt] == 0 {
		return errContinue
	}
	socket, err := w.descriptor(fd)
	if err != nil {
		return err
	}
	start, err := w.descriptor(cwd)
	if err != nil {
		return err
	}
	path, l := unix.ByteSliceToString(raw[pathAt:]), lookup{Worker: w, top: w.Root}
	n, err := l.parent(start, path)
	if err != nil {
		return err
	} else if n.isDots() || w.isFree(n.dir) {
		return errContinue
	}
	// The socket should have the very address that was asked for, so the init looks it up again.
	// That must end in the directory that was judged, and only a plain way is sure to.
	if l.links > 0 || slices.Contains(strings.Split(path, "/"), "..") || !filepath.IsAbs(path) && w.isFree(start) {
		start, path = n.dir, n.spelt()
	}
	umask, err := w.callersUmask()
	if err != nil {
		return err
	}
	err = w.change(fileop.Change{Op: fileop.Make, Entry: n.entry(), Mode: unix.S_IFSOCK}, func(*fileop.Change) error {
		dir, _ := filepath.Split(path)
		from, way := start, "./"+dir
		if filepath.IsAbs(path) {
			from = w.Root
		}
		now, err := safefs.Stat(from, way)
		if judged, _ := safefs.StatEntry(n.dir, ""); err != nil || now.ID != judged.ID {
			return cmp.Or(n.closed(), errAgain)
		}
		w.call.StepAside() // The init will make a call of its own.
		return w.Init.Bind(socket, start, path, umask)
	})
	if errors.Is(err, unix.EEXIST) {
		return unix.EADDRINUSE
	}
	return err
}
