package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/mountfd"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/rootfs"
	"agent-supervisor/sandbox/internal/unitinit"
)

// specVersion is the lowest that has all we use; some runtimes refuse newer ones.
const specVersion = "1.0.2"

// What a root without capabilities could still read or change of the host.
var (
	maskedPaths = []string{
		"/proc/acpi", "/proc/asound", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/timer_list",
		"/proc/sched_debug", "/proc/scsi", "/proc/interrupts", "/sys/firmware", "/sys/devices/virtual/powercap",
	}
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

// scratch lists the places that a unit may write to, and that go with it.
var scratch = []string{"/proc", "/dev", "/dev/pts", "/dev/shm", "/tmp", "/var/tmp", policy.UnitHome}

// blueprint describes a blank task, and what it is then given.
type blueprint struct {
	Config
	user caller.User
	etc  *hostimage.Settings // nil in an image
	// ownDirs must be directories of the unit's root, whatever the image has there.
	ownDirs []string
}

// OwnMounts are the mounts that the sandbox makes apart from the plan's.
func (b *blueprint) OwnMounts() []string {
	own := []string{"/", "/etc", "/proc", "/dev", "/sys", "/tmp", "/var/tmp", policy.UnitHome, unitinit.Path, unitinit.ChannelPath}
	return append(own, b.Policy.Devices...)
}

// spec is that of the blank task. It holds nothing of the workspace, the command or its environment.
func (b *blueprint) spec() (*specs.Spec, error) {
	program, programErr := os.Executable()
	groups, groupsErr := os.Getgroups()
	if err := errors.Join(programErr, groupsErr); err != nil {
		return nil, err
	}
	s := &specs.Spec{
		Version: specVersion, Hostname: loopback.Hostname,
		Process: &specs.Process{
			Args: []string{unitinit.Path}, Cwd: "/", NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{},
			// Fewer threads count against the unit's limit on processes.
			Env:  []string{"GOMAXPROCS=1"},
			User: specs.User{UID: uint32(b.owner().UID), GID: uint32(b.owner().GID)},
		},
		Linux: &specs.Linux{
			MaskedPaths: maskedPaths, ReadonlyPaths: readOnlyPaths,
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
			},
		},
	}
	if b.Policy.Network.Mode != policy.HostNetwork {
		s.Linux.Namespaces = append(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace})
		// The network is the unit's own, so it may as well listen on any port.
		s.Linux.Sysctl = map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}
	}
	if account := b.account(); !b.user.Root || account != b.user {
		// The init needs this one capability to take on the account, and then drops it.
		mapRoot := []string{"CAP_SETFCAP"}
		s.Process.Capabilities = &specs.LinuxCapabilities{Bounding: mapRoot, Effective: mapRoot, Permitted: mapRoot}
		s.Process.Env = append(s.Process.Env, fmt.Sprintf("%s=%d %d", unitinit.IDsVariable, account.UID, account.GID))
	}
	if b.user.Sudo {
		for _, group := range groups {
			s.Process.User.AdditionalGids = append(s.Process.User.AdditionalGids, uint32(group))
		}
	}
	s.Mounts = append(b.scratchMounts(), rootfs.ReadOnly(program, unitinit.Path))
	b.addLimits(s)
	for _, bind := range b.Layout.Binds() {
		if b.isBuiltIn(bind) {
			s.Mounts = append(s.Mounts, rootfs.ReadOnly(bind.Source, bind.Target))
		}
	}
	return s, addDevices(s, b.Policy.Devices)
}

// isBuiltIn says whether a bind shows the host's programs, which an init that is not static needs to start.
func (b *blueprint) isBuiltIn(bind mounts.Bind) bool {
	return b.etc != nil && !bind.Writable && bind.Source == bind.Target && slices.Contains(hostDirs(), bind.Target)
}

func (b *blueprint) contents() rootfs.Contents {
	f := rootfs.Contents{Binds: slices.DeleteFunc(slices.Clone(b.Layout.Binds()), b.isBuiltIn), Overlays: map[string]string{}, Links: b.Links, Owner: b.owner()}
	for source, options := range b.Overlays {
		f.Overlays[source] = strings.Join(options, ",")
	}
	return f
}

// account is the user that the unit sees itself as.
func (b *blueprint) account() caller.User {
	if b.Service && b.user.UID == 0 {
		return caller.User{UID: 1000, GID: 1000, Name: "unit"}
	}
	return b.user
}

// owner is the caller, as the daemon's user namespace numbers users.
func (b *blueprint) owner() mountfd.Owner {
	if !b.user.Root {
		return mountfd.Owner{}
	}
	return mountfd.Owner{UID: b.user.UID, GID: b.user.GID}
}

func (b *blueprint) scratchMounts() []specs.Mount {
	mount := func(kind, target string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: target, Options: append(options, "nosuid")}
	}
	// Together these may take half of the host's memory.
	tmpfs := func(target string, sixteenths int64, options ...string) specs.Mount {
		return mount("tmpfs", target, slices.Concat(options, scratchBounds(sixteenths), []string{"nodev"})...)
	}
	owner := b.owner()
	home := tmpfs(policy.UnitHome, 2, "mode=700", fmt.Sprint("uid=", owner.UID), fmt.Sprint("gid=", owner.GID))
	sys := mount("sysfs", "/sys", "nodev", "noexec", "ro")
	if !b.user.Root && b.Policy.Network.Mode == policy.HostNetwork {
		// Only the owner of a network namespace may mount its sysfs.
		sys = rootfs.ReadOnly("/sys", "/sys")
	}
	return []specs.Mount{
		mount("proc", "/proc", "nodev", "noexec"),
		mount("tmpfs", "/dev", "mode=755", "size=64k", "nr_inodes=1k"),
		mount("devpts", "/dev/pts", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"),
		tmpfs("/dev/shm", 1, "mode=1777"),
		sys,
		tmpfs("/tmp", 4, "mode=1777"),
		tmpfs("/var/tmp", 1, "mode=1777"),
		home,
	}
}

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
