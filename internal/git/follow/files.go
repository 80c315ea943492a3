package follow

import (
	"crypto/sha256"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
)

// open reaches the work tree by the host's way, where no guard is mounted.
func (t *workTree) open() (*safefs.Dir, error) { return safefs.OpenDir(t.WorkTree()) }

func versionOf(content history.Content) version {
	return version{content.Mode, sha256.Sum256(content.Data)}
}

// read returns what stands at a path. The stat is zero if nothing does.
func read(root *safefs.Dir, name string) (content history.Content, stat unix.Stat_t, err error) {
	if stat, err = root.Stat(name); errors.Is(err, unix.ENOENT) {
		return content, unix.Stat_t{}, nil
	} else if err != nil {
		return content, stat, err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		target, err := root.Target(name)
		return history.Content{Mode: unix.S_IFLNK, Data: []byte(target)}, stat, err
	case unix.S_IFREG:
		data, _, err := safefs.ReadAt(root.Fd(), name, maxContent)
		return history.Content{Mode: fileMode(stat.Mode), Data: data}, stat, safefs.Cause(err)
	}
	return content, stat, errors.New("it is neither a file nor a link")
}

// replace puts content at a path, unless the host has changed the file that was read there.
// The new file has no name until it is whole, and no other name that a unit could open.
func (w *Watch) replace(root *safefs.Dir, name string, was unix.Stat_t, content history.Content, perm uint32) error {
	return root.At("replace", name, func(dir int, base string) error {
		var create func() error
		if content.Mode == unix.S_IFLNK {
			create = func() error { return unix.Symlinkat(string(content.Data), dir, base) }
		} else if content.Mode != 0 {
			file, err := write(dir, ".", unix.O_TMPFILE, content.Data, perm)
			switch {
			case errors.Is(err, unix.EOPNOTSUPP): // as on NFS
				create = func() error {
					file, err := write(dir, base, unix.O_CREAT|unix.O_EXCL, content.Data, perm)
					if err != nil {
						return err
					}
					return file.Close()
				}
			case err != nil:
				return err
			default:
				defer file.Close()
				from, link := safefs.Handle(int(file.Fd()))
				create = func() error { return unix.Linkat(from, link, dir, base, unix.AT_SYMLINK_FOLLOW) }
			}
		}
		if was.Mode != 0 {
			var now unix.Stat_t
			if unix.Fstatat(dir, base, &now, unix.AT_SYMLINK_NOFOLLOW) != nil || now.Ino != was.Ino || now.Ctim != was.Ctim || now.Size != was.Size {
				return errEdited
			}
			if err := w.change(fileop.Change{Op: fileop.Remove}, root, name, func() error { return unix.Unlinkat(dir, base, 0) }); err != nil {
				return err
			}
		}
		if content.Mode == 0 {
			return nil
		}
		return w.change(fileop.Change{Op: fileop.Make}, root, name, create)
	})
}

func write(dir int, name string, flags int, data []byte, perm uint32) (*os.File, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_WRONLY|unix.O_CLOEXEC, perm)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err := file.Write(data); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// change has do make a change to a path, once undo has kept what that destroys.
func (w *Watch) change(c fileop.Change, root *safefs.Dir, name string, do func() error) error {
	return root.At("change", name, func(dir int, base string) error {
		c.Entry = fileop.Entry{Dir: dir, Name: base, File: -1, Host: root.Path(name)}
		return w.unit.Keep(&c, do)
	})
}

func (w *Watch) removeDir(root *safefs.Dir, name string) error {
	return w.change(fileop.Change{Op: fileop.Remove, Flags: unix.AT_REMOVEDIR}, root, name, func() error {
		return root.At("rmdir", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) })
	})
}
