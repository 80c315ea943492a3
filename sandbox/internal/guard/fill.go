package guard

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/mountfd"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// filler makes what the guards show, in the private file system. Its mounts keep that read-only. It has the
// unit's owner and the usual modes, so that "chmod -R u+w" or "chown -R" finds nothing to change.
type filler struct {
	private int
	owner   mountfd.Owner
}

func (f filler) fill(guards []Mount) error {
	if err := f.makeDirs(emptyDir); err != nil {
		return err
	}
	errs := []error{f.create(emptyFile, Mount{})}
	for i, g := range guards {
		if g.Kind == mounts.Cover {
			errs = append(errs, f.create(strconv.Itoa(i), g))
		}
		for _, path := range g.Shown {
			errs = append(errs, f.makeMountPoint(strconv.Itoa(i)+strings.TrimPrefix(path, g.Path), path))
		}
	}
	for _, root := range pinRoots(guards) {
		errs = append(errs, f.makeDirs(pinsDir+root))
	}
	return errors.Join(errs...)
}

// makeMountPoint makes a directory or a file, whichever the unit has at like.
func (f filler) makeMountPoint(path, like string) error {
	if info, err := safefs.Stat(unix.AT_FDCWD, like); err != nil || info.Type == unix.DT_DIR {
		return f.makeDirs(path)
	}
	if err := f.makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	return f.create(path, Mount{})
}

func (f filler) makeDirs(path string) error {
	for i, c := range []byte(path + "/") {
		if c != '/' {
			continue
		}
		err := unix.Mkdirat(f.private, path[:i], 0)
		if err == nil {
			err = f.handOver(path[:i], 0o755)
		}
		if err != nil && !os.IsExist(err) {
			return err
		}
	}
	return nil
}

func (f filler) create(name string, m Mount) error {
	fd, err := unix.Openat(f.private, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err = file.Write(m.Content); err == nil {
		err = f.handOver(name, 0o644)
	}
	if at := unix.NsecToTimespec(m.Modified.UnixNano()); err == nil && !m.Modified.IsZero() {
		err = unix.UtimesNanoAt(f.private, name, []unix.Timespec{at, at}, 0)
	}
	return cmp.Or(err, file.Close())
}

func (f filler) handOver(name string, mode uint32) error {
	if err := unix.Fchmodat(f.private, name, mode, 0); err != nil {
		return err
	}
	return unix.Fchownat(f.private, name, f.owner.UID, f.owner.GID, 0)
}
