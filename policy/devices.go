package policy

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

func (b builder) setDevices() error {
	for _, s := range b.spec.Devices {
		named, resolved, err := b.hostPath(s)
		if err != nil {
			return err
		}
		nodes, err := deviceNodes(resolved)
		if err != nil {
			return s.at.errorf("cannot use the device: %w; check the path", err)
		}
		if len(nodes) == 0 {
			return s.at.errorf("%s is not a device, or a directory of devices in /dev; use --mount for other files", named)
		}
		for _, node := range nodes {
			if err := unix.Access(node, unix.R_OK); err != nil {
				return s.at.errorf("you cannot open the device %s: %w; join the group that owns it", node, err)
			}
			if info, err := os.Stat(node); err == nil && info.Mode()&fs.ModeCharDevice == 0 {
				b.warnf("%s: %s is a block device, and no path rule guards the files on it", s.at, node)
			}
		}
		b.Devices = unique(append(b.Devices, nodes...))
	}
	return nil
}

// deviceNodes returns the path if it is a device or, for a directory such as
// /dev/dri, the devices that lie directly in it.
func deviceNodes(path string) ([]string, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case info.Mode()&fs.ModeDevice != 0:
		return []string{path}, nil
	case !info.IsDir() || !safefs.Within("/dev", path):
		return nil, nil
	}
	entries, err := os.ReadDir(path)
	var nodes []string
	for _, entry := range entries {
		if entry.Type()&fs.ModeDevice != 0 {
			nodes = append(nodes, filepath.Join(path, entry.Name()))
		}
	}
	return nodes, err
}
