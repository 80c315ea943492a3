package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/caller"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/keeper"
)

const cgroupRoot = "/sys/fs/cgroup"

// checkLimits refuses limits that could not be enforced for this user.
func checkLimits(limits policy.Limits, user caller.User) error {
	if !user.Root && (limits.Memory > 0 || limits.CPUs > 0 || limits.Pids > 0) {
		return errors.New("limits on memory, cpus and pids take a cgroup, which a rootless unit does not have; run with sudo, or remove them")
	}
	return nil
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
