package guard

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/mountfd"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// PrivateDir is an empty directory of the unit, where Arm keeps the mounts that
// the unit must not reach.
const PrivateDir = "/run/supervisor/mnt"

// coverSource marks our empty file systems in the mount table.
const coverSource = "supervisor"

// coverInodes, their limit on files, marks them for statfs.
const coverInodes = 1<<20 + 1

// The names in the private file system.
const (
	emptyFile = "file"
	emptyDir  = "dir"
	pinsDir   = "pins"
)

// Mount is a guard, with the content of the file that it shows if it is a cover. A zero time is now.
type Mount struct {
	mounts.Guard
	Content  []byte
	Modified time.Time
	// Passing says that it is no guard of the plan, and that it goes when the file below is replaced.
	Passing bool
	// Uncopied, in the first of a list, has the paths of earlier guards. A copy of one among the pins
	// would go on keeping its file from being replaced, after Release.
	Uncopied []string
}

// Arm mounts guards, which come parents first. The calling thread must be in the
// unit's mount namespace, at its root, with full capabilities. A path that has
// gone is skipped: the caller checks the outcome.
//
// The unit may be running. It cannot steer a guard, as no link is followed, nor
// get into PrivateDir, which is read-only and has no permission bits from the start.
func Arm(guards []Mount, owner mountfd.Owner) error {
	private := -1
	if slices.ContainsFunc(guards, func(g Mount) bool { return g.Kind != mounts.Protect }) {
		var err error
		if private, err = newPrivateDir(guards, owner); err != nil {
			return fmt.Errorf("prepare %s: %w", PrivateDir, err)
		}
		defer unix.Close(private)
	}
	if err := armPins(private, guards); err != nil {
		return err
	}
	for i, g := range guards {
		if g.Kind == mounts.Pin {
			continue
		}
		if err := g.arm(private, strconv.Itoa(i)); err != nil && !safefs.Gone(err) {
			return fmt.Errorf("mount on %s: %w", g.Path, safefs.Cause(err))
		}
	}
	if private < 0 {
		return nil
	} else if guards[0].Passing {
		// Its content then goes with it.
		return unix.Unmount(PrivateDir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	// An empty directory on top spares tools such as find a complaint.
	return graft(private, emptyDir, private, ".")
}

func (g Mount) arm(private int, coverName string) error {
	at, err := safefs.Open(unix.AT_FDCWD, g.Path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	if g.Kind == mounts.Protect {
		return clone(at, "", at)
	}
	info, err := safefs.StatEntry(at, "")
	switch {
	case err != nil:
		return err
	case info.Type == unix.DT_DIR && len(g.Shown) > 0:
		return g.hideAround(at, private, coverName)
	case info.Type == unix.DT_DIR:
		return clone(private, emptyDir, at)
	case g.Kind == mounts.Cover:
		return clone(private, coverName, at)
	}
	return clone(private, emptyFile, at)
}

// hideAround hides a directory, and puts the mounts that are to stay visible on top.
func (g Mount) hideAround(at, private int, coverName string) error {
	var kept []int
	for _, path := range g.Shown {
		copied, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW)
		if err != nil {
			return err
		}
		defer unix.Close(copied)
		kept = append(kept, copied)
	}
	if err := clone(private, coverName, at); err != nil {
		return err
	}
	for i, path := range g.Shown {
		if err := unix.MoveMount(kept[i], "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return err
		}
	}
	return nil
}

// armPins makes each pinned directory a mount point, which the kernel lets
// nobody in the namespace rename or remove. A mount in plain sight would also
// stop files from being moved in and out, so the pin goes on a copy of the tree
// that only PrivateDir shows.
func armPins(private int, guards []Mount) error {
	for _, root := range pinRoots(guards) {
		if err := graft(unix.AT_FDCWD, root, private, pinsDir+root); err != nil && !safefs.Gone(err) {
			return fmt.Errorf("pin below %s: %w", root, safefs.Cause(err))
		}
	}
	for _, g := range guards[:min(len(guards), 1)] {
		for _, path := range g.Uncopied {
			_ = unmount(private, pinsDir+path, unix.MNT_DETACH) // It may lie outside the copies.
		}
	}
	for _, g := range slices.Backward(guards) {
		if g.Kind != mounts.Pin {
			continue
		}
		if err := graft(private, emptyDir, private, pinsDir+g.Path); err != nil && !safefs.Gone(err) {
			return fmt.Errorf("pin %s: %w", g.Path, safefs.Cause(err))
		}
	}
	return nil
}

// pinRoots lists directories that hold all the pins, none within another.
func pinRoots(guards []Mount) []string {
	var roots []string
	for _, g := range guards {
		dir := filepath.Dir(g.Path)
		if g.Kind == mounts.Pin && !slices.ContainsFunc(roots, func(root string) bool { return safefs.Within(root, dir) }) {
			roots = append(slices.DeleteFunc(roots, func(root string) bool { return safefs.Within(dir, root) }), dir)
		}
	}
	return roots
}

// graft is clone between two paths.
func graft(fromDir int, from string, toDir int, to string) error {
	source, err := safefs.Open(fromDir, from, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	at, err := safefs.Open(toDir, to, unix.O_PATH|unix.O_DIRECTORY)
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

// newPrivateDir mounts a file system with all that the guards are made of.
// Kernels before 6.15 clone only what is attached.
func newPrivateDir(guards []Mount, owner mountfd.Owner) (int, error) {
	at, err := safefs.Open(unix.AT_FDCWD, PrivateDir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(at)
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	for option, value := range map[string]string{"source": coverSource, "mode": "0", "nr_inodes": strconv.Itoa(coverInodes)} {
		if err := unix.FsconfigSetString(config, option, value); err != nil {
			return -1, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, err
	}
	private, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err = (filler{private, owner}).fill(guards); err == nil {
		err = attach(private, at)
	}
	if err != nil {
		unix.Close(private)
	}
	return private, err
}
