// Package mountfd assembles a root file system from mounts that are held as
// descriptors, so that no path of the old root is needed once the new one is entered.
package mountfd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// Clone copies the mount at path, with those below it if recursive is set. The
// copy is private and ignores setuid bits, and has the attributes changed as given.
func Clone(path string, recursive bool, set, unset uint64) (*os.File, error) {
	at, err := safefs.Resolve(unix.AT_FDCWD, path, unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", path, safefs.Cause(err))
	}
	defer unix.Close(at)
	return CloneAt(at, path, recursive, set, unset)
}

// CloneAt is Clone for a path that is open.
func CloneAt(at int, path string, recursive bool, set, unset uint64) (*os.File, error) {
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

// Owner is the user and the group of what MakeTarget creates. The zero value is root.
type Owner struct{ UID, GID int }

// Attach puts a clone at target, which it creates if need be. It follows no link.
func Attach(mount *os.File, target string, owner Owner) error {
	info, err := mount.Stat()
	if err == nil {
		err = MakeTarget(target, info.IsDir(), owner)
	}
	if err != nil {
		return err
	}
	at, err := safefs.Open(unix.AT_FDCWD, target, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	return unix.MoveMount(int(mount.Fd()), "", at, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// MakeTarget makes a mount point if there is none, and follows no link on the way.
func MakeTarget(path string, isDir bool, owner Owner) error {
	if _, err := safefs.Stat(unix.AT_FDCWD, path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir, name := filepath.Dir(path), filepath.Base(path)
	if err := MakeTarget(dir, true, owner); err != nil {
		return err
	}
	parent, err := safefs.Open(unix.AT_FDCWD, dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	if isDir {
		err = unix.Mkdirat(parent, name, 0o755)
	} else {
		err = unix.Mknodat(parent, name, unix.S_IFREG|0o644, 0)
	}
	// Units that share a directory may both make a mount point in it.
	if errors.Is(err, unix.EEXIST) {
		return nil
	} else if err != nil || owner == (Owner{}) {
		return err
	}
	return unix.Fchownat(parent, name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
}

// Apart gives the calling thread a copy of its mount namespace, in which no mount reaches anyone else.
func Apart() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
}

// Enter gives the calling thread a mount namespace of its own, whose only mount
// is a new file system. It is first mounted at dir, which must exist.
func Enter(dir, kind, options string) error {
	for _, step := range []func() error{
		Apart,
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
