package safefs

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrSpecial is the error for opening a FIFO, a socket or a device.
var ErrSpecial = errors.New("not a regular file")

// Dir is an open directory that a unit has shaped. No path below it passes through
// a link, and no open waits on a FIFO. It is an fs.FS that also takes names that are not UTF-8.
type Dir struct {
	file *os.File
	// last is nil unless Remember has been called.
	last *lastDir
}

// lastDir is the outcome of the latest lookup of a directory.
type lastDir struct {
	name string
	dir  *Dir
	err  error
}

// Remember has At reuse the directory that it last opened, or failed to, for one who goes through many files
// in order. The Dir is then not safe for concurrent use, and must Forget when a directory is made, moved or removed.
func (d *Dir) Remember() { d.last = &lastDir{} }

// Forget has At look its next directory up afresh.
func (d *Dir) Forget() {
	if d.last == nil {
		return
	}
	if d.last.dir != nil {
		d.last.dir.Close()
	}
	*d.last = lastDir{}
}

// OpenDir opens a directory by a path that is trusted.
func OpenDir(name string) (*Dir, error) {
	file, err := os.OpenFile(name, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return &Dir{file: file}, nil
}

// Close releases the directory.
func (d *Dir) Close() error {
	d.Forget()
	return d.file.Close()
}

// Fd is for system calls that take a directory and a single name.
func (d *Dir) Fd() int { return int(d.file.Fd()) }

// Path names a file for messages.
func (d *Dir) Path(name string) string { return path.Join(d.file.Name(), name) }

// OpenFile is os.OpenFile below the directory.
func (d *Dir) OpenFile(name string, flags int, mode uint32) (*os.File, error) {
	// A unit can nest directories more deeply than one call can name.
	if len(name) >= unix.PathMax {
		if cut := strings.LastIndexByte(name[:unix.PathMax], '/'); cut > 0 {
			above, err := d.Sub(name[:cut])
			if err != nil {
				return nil, err
			}
			defer above.Close()
			return above.OpenFile(name[cut+1:], flags, mode)
		}
	}
	fd, err := Resolve(d.Fd(), name, unix.OpenHow{Flags: uint64(flags), Mode: uint64(mode), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: d.Path(name), Err: errors.Unwrap(err)}
	}
	return os.NewFile(uintptr(fd), d.Path(name)), nil
}

// Sub opens a directory below this one.
func (d *Dir) Sub(name string) (*Dir, error) {
	file, err := d.OpenFile(name, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return &Dir{file: file}, nil
}

// Read opens a regular file or a directory for reading.
func (d *Dir) Read(name string) (*os.File, error) {
	file, err := d.OpenFile(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = &fs.PathError{Op: "open", Path: file.Name(), Err: ErrSpecial}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Open is Read, for fs.FS.
func (d *Dir) Open(name string) (fs.File, error) {
	file, err := d.Read(name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// At calls f with the directory that holds name, and name's last element.
func (d *Dir) At(op, name string, f func(dir int, base string) error) error {
	parent, base := path.Split(name)
	if parent != "" {
		found := d.take(parent)
		defer d.release(found)
		if found.err != nil {
			return found.err
		}
		d = found.dir
	}
	if err := f(d.Fd(), base); err != nil {
		return &fs.PathError{Op: op, Path: d.Path(base), Err: err}
	}
	return nil
}

// take opens a directory, which is the caller's until release.
func (d *Dir) take(name string) lastDir {
	if d.last != nil && d.last.name == name {
		found := *d.last
		*d.last = lastDir{}
		return found
	}
	dir, err := d.Sub(name)
	return lastDir{name, dir, err}
}

func (d *Dir) release(found lastDir) {
	if d.last != nil {
		d.Forget()
		*d.last = found
	} else if found.dir != nil {
		found.dir.Close()
	}
}

// Mkdir makes a directory below this one.
func (d *Dir) Mkdir(name string, mode uint32) error {
	return d.At("mkdir", name, func(dir int, base string) error { return unix.Mkdirat(dir, base, mode) })
}

// MkdirAll makes a directory and those above it, unless they are there.
func (d *Dir) MkdirAll(name string) error {
	if name == "." {
		return nil
	}
	if err := d.MkdirAll(path.Dir(name)); err != nil {
		return err
	}
	if err := d.Mkdir(name, 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Stat describes name itself, also if it is a link.
func (d *Dir) Stat(name string) (stat unix.Stat_t, err error) {
	err = d.At("stat", name, func(dir int, base string) error {
		return unix.Fstatat(dir, base, &stat, unix.AT_SYMLINK_NOFOLLOW)
	})
	return stat, err
}

// Target returns what a symbolic link says.
func (d *Dir) Target(name string) (target string, err error) {
	err = d.At("readlink", name, func(dir int, base string) error {
		buffer := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, base, buffer)
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}
