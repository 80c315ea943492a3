package sandbox

import (
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/loopback"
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

// OwnMounts are the mounts that the sandbox makes apart from the plan's.
func (b *task) OwnMounts() []string {
	own := []string{"/", "/etc", "/proc", "/dev", "/sys", "/tmp", "/var/tmp", policy.UnitHome, unitinit.Path, unitinit.ChannelPath}
	return append(own, b.Policy.Devices...)
}

// spec holds nothing of the command or its environment: containerd stores it.
func (b *task) spec(root *specs.Root, program, channel string) (*specs.Spec, error) {
	s := &specs.Spec{
		Version: specVersion, Hostname: loopback.Hostname, Root: root,
		Process: &specs.Process{
			Args: []string{unitinit.Path}, Cwd: "/", NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{},
			// Fewer threads count against the unit's limit on processes.
			Env:  []string{"GOMAXPROCS=1"},
			User: b.owner(),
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
	if !b.user.Root {
		// The init needs this one capability to become the caller, and then drops it.
		mapRoot := []string{"CAP_SETFCAP"}
		s.Process.Capabilities = &specs.LinuxCapabilities{Bounding: mapRoot, Effective: mapRoot, Permitted: mapRoot}
		s.Process.Env = append(s.Process.Env, fmt.Sprintf("%s=%d %d", unitinit.IDsVariable, b.user.UID, b.user.GID))
	}
	s.Mounts = b.scratchMounts()
	if b.etc != nil {
		s.Mounts = append(s.Mounts, b.etcMount(root.Path))
	}
	b.addLimits(s)
	own := []mounts.Bind{{Source: program, Target: unitinit.Path}, {Source: channel, Target: unitinit.ChannelPath}}
	for _, bind := range slices.Concat(b.Binds, own) {
		s.Mounts = append(s.Mounts, b.bindMount(bind))
	}
	return s, addDevices(s, b.Policy.Devices)
}

// owner is the caller, as the daemon's user namespace numbers users.
func (b *task) owner() specs.User {
	if !b.user.Root {
		return specs.User{}
	}
	user := specs.User{UID: uint32(b.user.UID), GID: uint32(b.user.GID)}
	if b.user.Sudo {
		for _, group := range b.groups {
			user.AdditionalGids = append(user.AdditionalGids, uint32(group))
		}
	}
	return user
}

func (b *task) scratchMounts() []specs.Mount {
	mount := func(kind, target string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: target, Options: append(options, "nosuid")}
	}
	// Together these may take half of the host's memory.
	tmpfs := func(target string, sixteenths int64, options ...string) specs.Mount {
		return mount("tmpfs", target, slices.Concat(options, scratchBounds(sixteenths), []string{"nodev"})...)
	}
	owner := b.owner()
	home := tmpfs(policy.UnitHome, 2, "mode=700", fmt.Sprint("uid=", owner.UID), fmt.Sprint("gid=", owner.GID))
	if len(b.parentsInHome()) > 0 {
		home.Options = append(home.Options, "tmpcopyup")
	}
	sys := mount("sysfs", "/sys", "nodev", "noexec", "ro")
	if !b.user.Root && b.Policy.Network.Mode == policy.HostNetwork {
		// Only the owner of a network namespace may mount its sysfs.
		sys = b.bindMount(mounts.Bind{Source: "/sys", Target: "/sys"})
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

func (b *task) bindMount(bind mounts.Bind) specs.Mount {
	if bind.Staged {
		options := append([]string{"nosuid", "nodev"}, b.Overlays[bind.Source]...)
		return specs.Mount{Type: "overlay", Source: "overlay", Destination: bind.Target, Options: options}
	}
	// The recursive options, unlike a remount, leave alone the flags that a user namespace locks.
	options := []string{"rbind", "rprivate", "rnosuid", "rnodev"}
	if !bind.Writable {
		options = append(options, "rro")
	}
	return specs.Mount{Type: "bind", Source: bind.Source, Destination: bind.Target, Options: options}
}
