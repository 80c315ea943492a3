package broker

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// A directory that holds an unprotected path keeps the mount that guarded it, and the kernel renames
// nothing from one mount to another. The host has no such boundary, so the broker renames there.

// crossesSplit says whether a rename takes an unprotected path over that boundary.
func (b *Broker) crossesSplit(c *fileop.Change) bool {
	plan := b.Guards.Plan()
	_, from := plan.At(c.From.Path).Host()
	_, to := plan.At(c.Path).Host()
	concerned := plan.Unprotects(c.Host) || plan.Unprotects(c.From.Host)
	return concerned && from == to && !to.Staged && !isReadOnly(c.From) && !isReadOnly(&c.Entry)
}

func renameOnHost(c *fileop.Change, from, to string) error {
	source, err := hostDir(c.From)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	target, err := hostDir(&c.Entry)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return unix.Renameat2(source, from, target, to, uint(c.Flags))
}

// hostDir opens the very directory that was judged, through the host's mounts.
func hostDir(e *fileop.Entry) (int, error) {
	dir, err := safefs.Open(unix.AT_FDCWD, filepath.Dir(e.Host), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, unix.EXDEV
	}
	judged, _ := safefs.StatEntry(e.Dir, "") // An open handle can always be described.
	if found, _ := safefs.StatEntry(dir, ""); found.ID != judged.ID {
		unix.Close(dir)
		return -1, unix.EXDEV
	}
	return dir, nil
}
