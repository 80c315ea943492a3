package state

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/safefs"
)

const moveIt = "set SUPERVISOR_STATE_DIR to a place on a local disk, such as a directory of yours under /var/tmp"

// foreign names the file systems that may lack what a Linux disk has. None can be written through an overlay.
var foreign = map[uint32]string{
	unix.FUSE_SUPER_MAGIC: "FUSE", unix.NFS_SUPER_MAGIC: "NFS", unix.ECRYPTFS_SUPER_MAGIC: "eCryptfs", unix.V9FS_MAGIC: "9p",
	unix.CIFS_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB", unix.CEPH_SUPER_MAGIC: "Ceph", unix.AFS_FS_MAGIC: "AFS", unix.AFS_SUPER_MAGIC: "AFS",
	unix.MSDOS_SUPER_MAGIC: "FAT", unix.EXFAT_SUPER_MAGIC: "exFAT", 0x7366746e: "NTFS", 0x786f4256: "VirtualBox's shared folders",
}

func typeOf(dir string) (uint32, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return 0, &os.PathError{Op: "look at", Path: dir, Err: err}
	}
	return uint32(fs.Type), nil
}

// CheckOverlay says why a place in the state directory cannot take the changes of a stage or an image, if it cannot.
func CheckOverlay(dir string) error {
	magic, err := typeOf(dir)
	name := foreign[magic]
	if magic == unix.OVERLAYFS_SUPER_MAGIC {
		name = "an overlay"
	}
	if err != nil || name == "" {
		return err
	}
	return fmt.Errorf("the state directory is on %s, which cannot hold the overlay that a stage or an image needs; %s", name, moveIt)
}

// Check says why no unit can run with this state directory, if none can. A local disk is not tried out.
func (d Dir) Check() error {
	magic, err := typeOf(string(d))
	if err != nil || foreign[magic] == "" {
		return err
	}
	if err := d.try(); err != nil {
		return fmt.Errorf("the state directory %s is on %s, where %w; %s", d, foreign[magic], err, moveIt)
	}
	return nil
}

// try does once what every run does.
func (d Dir) try() error {
	dir, err := os.MkdirTemp(string(d), "trial")
	if err != nil {
		return fmt.Errorf("no directory can be made (%w)", safefs.Cause(err))
	}
	defer os.RemoveAll(dir)
	for _, step := range []struct {
		fault string
		do    func() error
	}{
		{"no file can be made", func() error { return os.WriteFile(dir+"/file", nil, 0o600) }},
		{"a file cannot have a second name", func() error { return unix.Link(dir+"/file", dir+"/name") }},
		{"there are no symbolic links", func() error { return unix.Symlink("file", dir+"/link") }},
		{"keys and logs would be open to other users", func() error { return checkPrivate(string(d), dir) }},
		{"a directory cannot be locked", func() error { return checkLock(dir) }},
		{"root, whom sudo has start the unit, is shut out", func() error { return checkRoot(dir + "/file") }},
	} {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s (%w)", step.fault, safefs.Cause(err))
		}
	}
	return nil
}

// checkPrivate passes if any of some directories, each within the last, keeps others out.
func checkPrivate(dirs ...string) error {
	if slices.ContainsFunc(dirs, func(dir string) bool {
		info, err := os.Stat(dir)
		return err == nil && info.Mode().Perm()&0o007 == 0
	}) {
		return nil
	}
	return errors.New("it keeps no permissions")
}

func checkLock(dir string) error {
	lock, err := safefs.TryLock(dir, safefs.Exclusive)
	if err != nil {
		return err
	}
	return lock.Close()
}

// checkRoot finds NFS that squashes root, and FUSE that serves only its user.
func checkRoot(file string) error {
	return caller.Privileged(func() error {
		_, err := os.Stat(file)
		return err
	})
}
