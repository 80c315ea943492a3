package mounts

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/tree"
)

// Backstage is an empty directory of the unit, where Arm keeps the mounts that
// the unit must not reach.
const Backstage = "/run/supervisor/mnt"

// coverSource marks our empty file systems in the mount table.
const coverSource = "supervisor"

// The names in the backstage file system.
const (
	emptyFile = "file"
	emptyDir  = "dir"
	pinsDir   = "pins"
)

// Arm mounts guards, which come parents first. The calling thread must be in the
// unit's mount namespace, at its root, with full capabilities. A path that has
// gone is skipped: the caller checks the outcome.
//
// The unit may be running. It cannot steer a guard, as no link is followed, nor
// get backstage, which is read-only and has no permission bits from the start.
func Arm(guards []Guard) error {
	stage := -1
	if slices.ContainsFunc(guards, func(g Guard) bool { return g.Kind != Protect }) {
		var err error
		if stage, err = newBackstage(guards); err != nil {
			return fmt.Errorf("prepare %s: %w", Backstage, err)
		}
		defer unix.Close(stage)
	}
	if err := armPins(stage, guards); err != nil {
		return err
	}
	for i, g := range guards {
		if g.Kind == Pin {
			continue
		}
		if err := g.arm(stage, strconv.Itoa(i)); err != nil && !tree.Gone(err) {
			return fmt.Errorf("mount on %s: %w", g.Path, cause(err))
		}
	}
	if stage < 0 {
		return nil
	}
	// An empty directory on top spares tools such as find a complaint.
	return graft(stage, emptyDir, stage, ".")
}

func (g Guard) arm(stage int, coverName string) error {
	at, err := tree.Open(unix.AT_FDCWD, g.Path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	if g.Kind == Protect {
		return clone(at, "", at)
	}
	info, err := tree.StatEntry(at, "")
	switch {
	case err != nil:
		return err
	case info.Type == dirType:
		return clone(stage, emptyDir, at)
	case g.Kind == Cover:
		return clone(stage, coverName, at)
	}
	return clone(stage, emptyFile, at)
}

// armPins makes each pinned directory a mount point, which the kernel lets
// nobody in the namespace rename or remove. A mount in plain sight would also
// make it refuse to move files in and out, so it goes on a second view, backstage.
func armPins(stage int, guards []Guard) error {
	for _, root := range pinRoots(guards) {
		if err := graft(unix.AT_FDCWD, root, stage, pinsDir+root); err != nil && !tree.Gone(err) {
			return fmt.Errorf("pin below %s: %w", root, cause(err))
		}
	}
	for _, g := range slices.Backward(guards) {
		if g.Kind != Pin {
			continue
		}
		if err := graft(stage, emptyDir, stage, pinsDir+g.Path); err != nil && !tree.Gone(err) {
			return fmt.Errorf("pin %s: %w", g.Path, cause(err))
		}
	}
	return nil
}

// pinRoots lists directories that hold all the pins, none within another.
func pinRoots(guards []Guard) []string {
	var roots []string
	for _, g := range guards {
		dir := filepath.Dir(g.Path)
		if g.Kind == Pin && !slices.ContainsFunc(roots, func(root string) bool { return tree.Within(root, dir) }) {
			roots = append(slices.DeleteFunc(roots, func(root string) bool { return tree.Within(dir, root) }), dir)
		}
	}
	return roots
}

// graft is clone between two paths.
func graft(fromDir int, from string, toDir int, to string) error {
	source, err := tree.Open(fromDir, from, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	at, err := tree.Open(toDir, to, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	return clone(source, "", at)
}

// clone mounts a read-only copy of a tree of mounts on the descriptor at.
func clone(dir int, name string, at int) error {
	copied, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(copied)
	return attach(copied, at)
}

func attach(mount, at int) error {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return err
	}
	return unix.MoveMount(mount, "", at, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// newBackstage mounts a file system with all that the guards are made of.
// Kernels before 6.15 clone only what is attached.
func newBackstage(guards []Guard) (int, error) {
	at, err := tree.Open(unix.AT_FDCWD, Backstage, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(at)
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	if err := cmp.Or(unix.FsconfigSetString(config, "source", coverSource), unix.FsconfigSetString(config, "mode", "0"), unix.FsconfigCreate(config)); err != nil {
		return -1, err
	}
	stage, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err = furnish(stage, guards); err == nil {
		err = attach(stage, at)
	}
	if err != nil {
		unix.Close(stage)
	}
	return stage, err
}

func furnish(stage int, guards []Guard) error {
	err := cmp.Or(unix.Mkdirat(stage, emptyDir, 0), unix.Fchmodat(stage, emptyDir, 0o555, 0), create(stage, emptyFile, nil))
	for i, g := range guards {
		if g.Kind == Cover {
			err = cmp.Or(err, create(stage, strconv.Itoa(i), g.Content))
		}
	}
	for _, root := range pinRoots(guards) {
		path := pinsDir + root + "/"
		for i := range len(path) {
			if path[i] != '/' {
				continue
			}
			if failure := unix.Mkdirat(stage, path[:i], 0); !os.IsExist(failure) {
				err = cmp.Or(err, failure)
			}
		}
	}
	return err
}

func create(stage int, name string, content []byte) error {
	fd, err := unix.Openat(stage, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.Write(content)
	return cmp.Or(err, file.Chmod(0o444), file.Close())
}
