package rig

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// apart gives the rig a network and mounts of its own, unless it has them.
func (r *Rig) apart() Network {
	if r.network == nil {
		r.network = new(NewNetwork(r.T))
		// The network has ended by the time that the rig stops its daemon.
		r.T.Cleanup(func() { r.network = nil })
		Must(r.T, r.network.Do(func() error { return unix.Unshare(unix.CLONE_NEWNS) }))
		Must(r.T, r.network.Do(func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") }))
	}
	return *r.network
}

// Managed returns an empty directory of root's, which the rig's commands alone find as the managed policy's.
// They have no network but loopback. Call it before NewWeb and the first command.
func (r *Rig) Managed() string {
	r.T.Helper()
	dir, layer := r.T.TempDir(), r.T.TempDir()
	Must(r.T, os.Chmod(dir, 0o755))
	Must(r.T, r.apart().Do(func() error {
		if err := unix.Mount("tmpfs", layer, "tmpfs", 0, ""); err != nil {
			return err
		}
		if err := errors.Join(os.MkdirAll(layer+"/upper/agent-supervisor", 0o755), os.Mkdir(layer+"/work", 0o700)); err != nil {
			return err
		}
		if err := unix.Mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir="+layer+"/upper,workdir="+layer+"/work"); err != nil {
			return err
		}
		return unix.Mount(dir, "/etc/agent-supervisor", "", unix.MS_BIND, "")
	}))
	return dir
}
