package nest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	rootfs "github.com/containerd/continuity/fs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/mountfd"
)

// serve stays on one thread. The namespace and the rights that it gives that thread
// become the process's at the exec.
func serve() error {
	var order Order
	if err := json.NewDecoder(os.Stdin).Decode(&order); err != nil {
		return err
	}
	err := build(order)
	if err == nil {
		err = dropRights(order.Spec.Process.User)
	}
	if err != nil {
		return json.NewEncoder(os.Stdout).Encode(err.Error())
	}
	if err := json.NewEncoder(os.Stdout).Encode(""); err != nil {
		return err
	}
	// Standard error is the null device.
	if err := errors.Join(unix.Dup3(2, 0, 0), unix.Dup3(2, 1, 0)); err != nil {
		return err
	}
	// No filter is loaded yet, so the image must have no say in what runs.
	return syscall.Exec("/proc/self/exe", order.Spec.Process.Args, order.Spec.Process.Env)
}

// devices are those that every container has.
var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

var deviceLinks = map[string]string{
	"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
}

func build(order Order) error {
	spec := order.Spec
	all := slices.Clone(spec.Mounts)
	for _, device := range devices {
		all = append(all, specs.Mount{Type: "bind", Source: device, Destination: device})
	}
	clones := make([]*os.File, len(all))
	for i, m := range all {
		var err error
		if clones[i], err = cloneSource(m); err != nil {
			return err
		}
	}
	// From here on, a link in the image leads nowhere but into the unit.
	if err := mountfd.Enter(spec.Root.Path, "overlay", order.Overlay); err != nil {
		return err
	}
	for i, m := range all {
		if err := mount(m, clones[i]); err != nil {
			return err
		}
	}
	if err := checkProc(); err != nil {
		return err
	}
	for name, target := range deviceLinks {
		if err := os.Symlink(target, "/dev/"+name); err != nil {
			return err
		}
	}
	for name, value := range spec.Linux.Sysctl {
		if err := os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0); err != nil {
			return err
		}
	}
	if score := spec.Process.OOMScoreAdj; score != nil {
		if err := os.WriteFile("/proc/self/oom_score_adj", fmt.Append(nil, *score), 0); err != nil {
			return err
		}
	}
	if err := unix.Sethostname([]byte(spec.Hostname)); err != nil {
		return err
	}
	if err := raiseLoopback(); err != nil {
		return err
	}
	return restrict(spec.Linux)
}

// cloneSource returns nil for a new file system.
func cloneSource(m specs.Mount) (*os.File, error) {
	var set uint64
	switch {
	case m.Type == "cgroup":
		return mountfd.Clone(m.Destination, true, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV, 0)
	case m.Type != "bind":
		return nil, nil
	}
	for option, attribute := range map[string]uint64{"rro": unix.MOUNT_ATTR_RDONLY, "rnodev": unix.MOUNT_ATTR_NODEV} {
		if slices.Contains(m.Options, option) {
			set |= attribute
		}
	}
	// The supervisor may keep itself from running what the unit can run.
	return mountfd.Clone(m.Source, true, set, unix.MOUNT_ATTR_NOEXEC)
}

var mountFlags = map[string]uintptr{"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC}

func mount(m specs.Mount, clone *os.File) error {
	if clone != nil {
		defer clone.Close()
		target, err := rootfs.RootPath("/", m.Destination)
		if err == nil {
			err = mountfd.Attach(clone, target, mountfd.Owner{})
		}
		if err != nil {
			return fmt.Errorf("mount on %s: %w", m.Destination, err)
		}
		return nil
	}
	var flags uintptr
	var data []string
	for _, option := range m.Options {
		if flag, ok := mountFlags[option]; ok {
			flags |= flag
		} else {
			data = append(data, option)
		}
	}
	if err := os.MkdirAll(m.Destination, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(m.Source, m.Destination, m.Type, flags, strings.Join(data, ",")); err != nil {
		return fmt.Errorf("mount %s on %s: %w", m.Type, m.Destination, err)
	}
	return nil
}

func restrict(linux *specs.Linux) error {
	for _, path := range slices.Concat(linux.ReadonlyPaths, linux.MaskedPaths) {
		info, err := os.Stat(path)
		source := path
		switch masked := slices.Contains(linux.MaskedPaths, path); {
		case err != nil:
			continue // This kernel does not have it.
		case masked && info.IsDir():
			if err := unix.Mount("tmpfs", path, "tmpfs", unix.MS_RDONLY, ""); err != nil {
				return fmt.Errorf("mask %s: %w", path, err)
			}
			continue
		case masked:
			source = os.DevNull
		}
		clone, err := mountfd.Clone(source, true, unix.MOUNT_ATTR_RDONLY, 0)
		if err != nil {
			return err
		}
		if err := mount(specs.Mount{Destination: path}, clone); err != nil {
			return err
		}
	}
	return nil
}

// checkProc finds out if a link in the image has led a later mount onto /proc.
func checkProc() error {
	for _, dir := range []string{"/proc", "/proc/self"} {
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
			return errors.New("a link in the image leads a mount into /proc")
		}
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// dropRights leaves no capability, and no way to gain one.
func dropRights(user specs.User) error {
	if user.UID == 0 {
		return errors.New("a nested unit cannot run as root")
	}
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last
		} else if err != nil {
			return fmt.Errorf("drop capabilities: %w", err)
		}
	}
	var groups []int
	for _, group := range user.AdditionalGids {
		groups = append(groups, int(group))
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var none [2]unix.CapUserData
	for _, step := range []func() error{
		func() error { return syscall.Setgroups(groups) },
		func() error { return syscall.Setgid(int(user.GID)) },
		func() error { return syscall.Setuid(int(user.UID)) },
		func() error { return unix.Capset(&header, &none[0]) },
		func() error { return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("become the unit's user: %w", err)
		}
	}
	return nil
}
