// Package mountfd assembles a root file system from mounts that are held as
// descriptors, so that no path of the old root is needed once the new one is entered.
package mountfd

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/tree"
)

// Clone copies the mount at path, with those below it if recursive is set. The
// copy is private and ignores setuid bits, and has the attributes changed as given.
func Clone(path string, recursive bool, set, unset uint64) (*os.File, error) {
	at, err := tree.Resolve(unix.AT_FDCWD, path, unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", path, tree.Cause(err))
	}
	defer unix.Close(at)
	flags := uint(unix.AT_EMPTY_PATH)
	if recursive {
		flags |= unix.AT_RECURSIVE
	}
	fd, err := unix.OpenTree(at, "", flags|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("copy the mount of %s: %w", path, err)
	}
	mount := os.NewFile(uintptr(fd), path)
	attributes := unix.MountAttr{Attr_set: set | unix.MOUNT_ATTR_NOSUID, Attr_clr: unset, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", flags, &attributes); err != nil {
		mount.Close()
		return nil, fmt.Errorf("restrict the mount of %s: %w", path, err)
	}
	return mount, nil
}

// Attach puts a clone at target, which it creates if need be.
func Attach(mount *os.File, target string) error {
	info, err := mount.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if _, err = os.Stat(target); err != nil {
		err = cmp.Or(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	}
	if err == nil {
		err = unix.MoveMount(int(mount.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	if err != nil {
		return fmt.Errorf("mount on %s: %w", target, err)
	}
	return nil
}

// Enter gives the calling thread a mount namespace of its own, whose only mount
// is a new file system. It is first mounted at dir, which must exist.
func Enter(dir, kind, options string) error {
	for _, step := range []func() error{
		func() error { return unix.Unshare(unix.CLONE_NEWNS) },
		func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error { return unix.Mount(kind, dir, kind, unix.MS_NOSUID|unix.MS_NODEV, options) },
		func() error { return unix.Chdir(dir) },
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		func() error { return unix.Chdir("/") },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("enter a new root of %s: %w", kind, err)
		}
	}
	unix.Umask(0o022)
	return nil
}
