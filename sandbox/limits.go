package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/unitinit"
)

const (
	cpuPeriod = 100_000 // microseconds
	// mostPids is a quarter of the process ids that a host has at the least.
	mostPids = 8192
	// oomScore counts half of the host's memory against each process of a unit,
	// so that the kernel kills those first when it runs out.
	oomScore = 500
)

func hostMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // It fails only for a bad address.
	return int64(info.Totalram) * int64(info.Unit)
}

// pidLimit is the workload's limit on processes and threads, or else one that leaves the host room.
func pidLimit(limits policy.Limits) int64 {
	if limits.Pids > 0 {
		return limits.Pids + unitinit.Threads
	}
	return min(mostPids, hostMemory()>>20)
}

// scratchBounds gives a tmpfs a share of the host's memory. Its files cost memory too, even empty ones.
func scratchBounds(sixteenths int64) []string {
	size := hostMemory() / 16 * sixteenths
	return []string{fmt.Sprint("size=", size), fmt.Sprint("nr_inodes=", size>>13)}
}

// takesCgroup says that nothing else can enforce these limits.
func takesCgroup(limits policy.Limits) bool { return limits.Memory > 0 || limits.CPUs > 0 }

// checkLimits refuses limits that could not be enforced for this user.
func checkLimits(limits policy.Limits, user caller.User) error {
	if user.Root || !takesCgroup(limits) {
		return nil
	}
	if _, unified := keeper.UnifiedCgroup(); !unified {
		return errors.New("limits on memory and cpus take a cgroup, which a rootless unit cannot have on this host; run with sudo, or remove them")
	}
	if !delegated() {
		return errors.New("limits on memory and cpus take a cgroup, and the one that you are in is not yours to manage; " +
			`put "systemd-run --user --scope" before the command, or run with sudo`)
	}
	for controller, needed := range map[string]bool{"memory": limits.Memory > 0, "cpu": limits.CPUs > 0} {
		if needed && !hasController(controller) {
			return fmt.Errorf("the %s controller is not delegated to you; add it to Delegate= of user@.service, or run with sudo", controller)
		}
	}
	return nil
}

// delegated says that the caller may make a cgroup beside its own, and move a process there.
func delegated() bool {
	own, unified := keeper.UnifiedCgroup()
	parent := keeper.CgroupRoot + path.Dir(own)
	return unified && unix.Access(parent, unix.W_OK) == nil && unix.Access(parent+"/cgroup.procs", unix.W_OK) == nil
}

func hasController(name string) bool {
	if own, unified := keeper.UnifiedCgroup(); unified {
		list, _ := os.ReadFile(path.Join(keeper.CgroupRoot, path.Dir(own), "cgroup.controllers"))
		return slices.Contains(strings.Fields(string(list)), name)
	}
	_, err := os.Stat(path.Join(keeper.CgroupRoot, name))
	return err == nil
}

// withinCallers lowers limits to those of the caller's own cgroup, which does not bind one beside it.
func withinCallers(limits policy.Limits) policy.Limits {
	own, unified := keeper.UnifiedCgroup()
	if !unified || own == "/" {
		return limits
	}
	read := func(name string) (most, period int64) {
		content, _ := os.ReadFile(path.Join(keeper.CgroupRoot, own, name))
		_, _ = fmt.Sscan(string(content), &most, &period) // "max" reads as no limit.
		return most, period
	}
	if most, _ := read("memory.max"); most > 0 && (limits.Memory == 0 || most < limits.Memory) {
		limits.Memory = most
	}
	if most, period := read("cpu.max"); period > 0 && (limits.CPUs == 0 || float64(most)/float64(period) < limits.CPUs) {
		limits.CPUs = float64(most) / float64(period)
	}
	if most, _ := read("pids.max"); most > unitinit.Threads && most < pidLimit(limits) {
		limits.Pids = most - unitinit.Threads
	}
	return limits
}

// addLimits gives the unit its cgroup. A rootless unit that cannot have one stays in the keeper's.
func (b *blueprint) addLimits(s *specs.Spec) {
	// Lowering a score takes a privilege, and containerd's shim adds one to its own.
	s.Process.OOMScoreAdj = new(min(max(oomScore, keeper.OOMScore()+1), 1000))
	if !b.user.Root && !delegated() {
		return
	}
	limits := withinCallers(b.Policy.Limits)
	s.Linux.Resources = resources(limits)
	if b.user.Root {
		s.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}
	}
	if b.user.Root && limits.Pids > 0 || hasController("pids") {
		s.Linux.Resources.Pids = &specs.LinuxPids{Limit: new(pidLimit(limits))}
	}
	// Runtimes size their heaps and their threads by what they read there.
	if takesCgroup(limits) {
		s.Linux.Namespaces = append(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
		s.Mounts = append(s.Mounts, specs.Mount{
			Type: "cgroup", Source: "cgroup", Destination: keeper.CgroupRoot, Options: []string{"ro", "nosuid", "nodev", "noexec"},
		})
	}
}

func resources(limits policy.Limits) *specs.LinuxResources {
	r := &specs.LinuxResources{}
	if limits.Memory > 0 {
		r.Memory = &specs.LinuxMemory{Limit: &limits.Memory}
		_, err := os.Stat(keeper.CgroupRoot + "/memory/memory.memsw.limit_in_bytes")
		if _, unified := keeper.UnifiedCgroup(); err == nil || unified {
			r.Memory.Swap = &limits.Memory
		}
	}
	if limits.CPUs > 0 {
		r.CPU = &specs.LinuxCPU{Quota: new(int64(limits.CPUs * cpuPeriod)), Period: new(uint64(cpuPeriod))}
	}
	return r
}

// limitProcesses bounds a rootless unit, whose init has by now a user namespace
// of its own. The kernel counts the processes of each such namespace apart.
func (b *keptTask) limitProcesses() error {
	if b.user.Root {
		return nil
	}
	var limit unix.Rlimit
	err := unix.Prlimit(b.PID(), unix.RLIMIT_NPROC, nil, &limit)
	if err == nil {
		most := min(limit.Cur, uint64(pidLimit(b.Policy.Limits)))
		err = unix.Prlimit(b.PID(), unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most}, nil)
	}
	if err != nil {
		return fmt.Errorf("limit the unit's processes: %w", err)
	}
	return nil
}

// OutOfMemory says whether the kernel has killed a process of the unit for memory.
func (b *keptTask) OutOfMemory() bool { return outOfMemory(keeper.CgroupDirs(b.ID())...) }

// outOfMemory reads the first of some cgroups that counts kills, in either version.
func outOfMemory(dirs ...string) bool {
	for _, dir := range dirs {
		for _, name := range []string{"memory.events", "memory.oom_control"} {
			events, _ := os.ReadFile(path.Join(dir, name))
			if _, kills, found := strings.Cut(string(events), "oom_kill "); found {
				return !strings.HasPrefix(kills, "0")
			}
		}
	}
	return false
}
