package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"agent-supervisor/internal/caller"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/unitinit"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	cpuPeriod  = 100_000 // microseconds
)

// checkLimits refuses limits that could not be enforced for this user.
func checkLimits(limits policy.Limits, user caller.User) error {
	if !user.Root && (limits.Memory > 0 || limits.CPUs > 0 || limits.Pids > 0) {
		return errors.New("limits on memory, cpus and pids take a cgroup, which a rootless unit does not have; run with sudo, or remove them")
	}
	return nil
}

func resources(limits policy.Limits) *specs.LinuxResources {
	r := &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}}
	if limits.Memory > 0 {
		r.Memory = &specs.LinuxMemory{Limit: &limits.Memory}
		if _, err := os.Stat("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes"); err == nil || unifiedCgroups() {
			r.Memory.Swap = &limits.Memory
		}
	}
	if limits.CPUs > 0 {
		r.CPU = &specs.LinuxCPU{Quota: new(int64(limits.CPUs * cpuPeriod)), Period: new(uint64(cpuPeriod))}
	}
	if limits.Pids > 0 {
		r.Pids = &specs.LinuxPids{Limit: new(limits.Pids + unitinit.Threads)}
	}
	return r
}

// showLimits lets the unit read its own cgroup, from which runtimes size their
// heaps and their threads. A unit without such limits is spared the mounts.
func showLimits(s *specs.Spec, limits policy.Limits) {
	if limits.Memory > 0 || limits.CPUs > 0 {
		s.Linux.Namespaces = append(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
		s.Mounts = append(s.Mounts, specs.Mount{
			Type: "cgroup", Source: "cgroup", Destination: cgroupRoot, Options: []string{"ro", "nosuid", "nodev", "noexec"},
		})
	}
}

func unifiedCgroups() bool {
	_, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers"))
	return err == nil
}

// OutOfMemory says whether the kernel has killed a process of the unit for memory.
func (b *task) OutOfMemory() bool {
	path := filepath.Join(cgroupRoot, "memory", keeper.Cgroup(b.ID), "memory.oom_control")
	if unifiedCgroups() {
		path = filepath.Join(cgroupRoot, keeper.Cgroup(b.ID), "memory.events")
	}
	events, _ := os.ReadFile(path) // A rootless unit has no cgroup.
	_, kills, found := strings.Cut(string(events), "oom_kill ")
	return found && !strings.HasPrefix(kills, "0")
}
