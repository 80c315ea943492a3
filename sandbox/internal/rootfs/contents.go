// Package rootfs turns a blank task into a unit's. A blank task has its root, its
// scratch directories and a running init, and nothing of any workspace.
package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	rootfs "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/mountfd"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/wire"
	"agent-supervisor/mounts"
)

// Contents are what a blank task lacks.
type Contents struct {
	// Binds come parents first.
	Binds []mounts.Bind
	// Overlays has the mount options of each staged bind, by its source.
	Overlays map[string]string
	// Links give way to whatever is in their place.
	Links map[string]string
	// Owner gets the directories that lead to binds, so that the unit can write beside one.
	Owner mountfd.Owner
	// Runnable lifts noexec, for a supervisor that keeps itself from running what the unit can run.
	Runnable bool
}

// Inside calls f on a thread that has all rights, in a mount namespace.
func Inside(namespace *os.File, f func() error) error {
	return caller.Privileged(func() error {
		if err := enter(namespace); err != nil {
			return err
		}
		return f()
	})
}

func enter(namespace *os.File) error {
	err := unix.Unshare(unix.CLONE_FS)
	if err == nil {
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)
	}
	if err != nil {
		return fmt.Errorf("enter the unit's mount namespace: %w", err)
	}
	unix.Umask(0o022)
	return nil
}

// Install puts the contents into a task in which no command has run.
func (c Contents) Install(namespace *os.File) error {
	return caller.Privileged(func() error {
		var clones []*os.File
		defer func() { _ = wire.CloseAll(clones) }()
		for _, bind := range c.Binds {
			clone, err := c.clone(bind)
			if err != nil {
				return fmt.Errorf("cannot mount %s: %w", bind.Source, err)
			}
			clones = append(clones, clone)
		}
		// From here on, a link in the image leads nowhere but into the unit.
		if err := enter(namespace); err != nil {
			return err
		}
		return withWritableRoot(func() error {
			for name, text := range c.Links {
				if err := c.link(name, text); err != nil {
					return fmt.Errorf("make the link %s in the unit: %w", name, safefs.Cause(err))
				}
			}
			for i, bind := range c.Binds {
				if err := c.attach(clones[i], bind.Target); err != nil {
					return fmt.Errorf("cannot mount at %s: %w", bind.Target, safefs.Cause(err))
				}
			}
			return nil
		})
	})
}

func (c Contents) clone(bind mounts.Bind) (*os.File, error) {
	var set, unset uint64 = unix.MOUNT_ATTR_NODEV, 0
	if !bind.Writable {
		set |= unix.MOUNT_ATTR_RDONLY
	}
	if c.Runnable {
		unset = unix.MOUNT_ATTR_NOEXEC
	}
	if !bind.Staged {
		return mountfd.Clone(bind.Source, true, set, unset)
	}
	// Only mount(2) reads escaped paths on every kernel, and it needs a place that nobody else sees.
	var clone *os.File
	err := caller.Privileged(func() (err error) {
		if err = mountfd.Apart(); err == nil {
			err = unix.Mount("overlay", bind.Source, "overlay", 0, c.Overlays[bind.Source])
		}
		if err == nil {
			clone, err = mountfd.Clone(bind.Source, false, set, unset)
		}
		return err
	})
	return clone, err
}

func withWritableRoot(f func() error) error {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil {
		return err
	}
	if root.Flags&unix.ST_RDONLY == 0 {
		return f()
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("open the unit's root: %w", err)
	}
	return errors.Join(f(), unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

func (c Contents) link(name, text string) error {
	dir, err := rootfs.RootPath("/", filepath.Dir(name))
	if err == nil {
		err = mountfd.MakeTarget(dir, true, c.Owner)
	}
	if err == nil {
		err = os.Symlink(text, filepath.Join(dir, filepath.Base(name)))
	}
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EROFS) {
		return nil
	}
	return err
}

func (c Contents) attach(clone *os.File, target string) error {
	// An image may have links on the way, as from /lib to /usr/lib.
	target, err := rootfs.RootPath("/", target)
	if err != nil {
		return err
	} else if target == "/" || safefs.Within("/proc", target) {
		return fmt.Errorf("a link in the image leads it to %s", target)
	}
	return mountfd.Attach(clone, target, c.Owner)
}
