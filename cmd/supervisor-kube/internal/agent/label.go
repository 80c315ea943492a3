package agent

import (
	"errors"
	"log/slog"

	"golang.org/x/sys/unix"
)

// label lets a container use a file where SELinux is on. The kubelet labels no read-only
// volume. What is made in a directory gets its type, but a hard link keeps the file's own.
func (a *Agent) label(path string) {
	if a.VolumeLabel == "" {
		return
	}
	// A node that needs no label may take none. On one that does, the pod fails and this says why.
	if err := unix.Lsetxattr(path, "security.selinux", []byte(a.VolumeLabel+"\x00"), 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
		slog.Warn("cannot label a file for SELinux; see the chart's seLinuxVolumeLabel", "path", path, "error", err)
	}
}
