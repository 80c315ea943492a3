package sandbox

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// addDevices mounts the host's own nodes, so that the unit has exactly the
// caller's rights to them. A read-only mount lets a device be written to, but
// keeps its owner and mode from being changed.
func addDevices(s *specs.Spec, paths []string) error {
	for _, path := range paths {
		var info unix.Stat_t
		if err := unix.Lstat(path, &info); err != nil {
			return fmt.Errorf("cannot use the device %s: %w", path, err)
		}
		kind, isDevice := map[uint32]string{unix.S_IFCHR: "c", unix.S_IFBLK: "b"}[info.Mode&unix.S_IFMT]
		if !isDevice {
			return fmt.Errorf("%s is no longer a device", path)
		}
		s.Mounts = append(s.Mounts, specs.Mount{Type: "bind", Source: path, Destination: path, Options: []string{"rbind", "rprivate", "rro"}})
		// A rootless unit has no rules about devices.
		if r := s.Linux.Resources; r != nil && r.Devices != nil {
			r.Devices = append(r.Devices, specs.LinuxDeviceCgroup{
				Allow: true, Type: kind, Major: new(int64(unix.Major(info.Rdev))), Minor: new(int64(unix.Minor(info.Rdev))), Access: "rw",
			})
		}
	}
	return nil
}
