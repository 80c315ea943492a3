package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/inherit"
	"agent-supervisor/internal/stall"
)

// A task descends from the keeper, and the keeper from whoever ran first. What a process inherits is of three kinds.
// What cannot be changed is in the keeper's name: see ancestry. What can only be given up decides whether a keeper
// suits a caller. The init sets the rest for each command.

// ancestry describes all that this process would hand down for good.
func ancestry() []byte {
	all := []byte(OwnCgroups())
	status, _ := os.ReadFile("/proc/self/status") // What a kernel lacks, no process has.
	for line := range strings.Lines(string(status)) {
		name, _, _ := strings.Cut(line, ":")
		if slices.Contains(lastingStatus, name) {
			all = append(all, line...)
		}
	}
	for _, kind := range []string{"net", "user", "pid", "cgroup", "time"} {
		namespace, _ := os.Readlink("/proc/self/ns/" + kind)
		all = append(all, namespace...)
	}
	label, _ := os.ReadFile("/proc/self/attr/current")
	const onlyAsk = 0xffffffff
	personality, _, _ := unix.RawSyscall(unix.SYS_PERSONALITY, onlyAsk, 0, 0)
	var memoryPolicy int32
	var nodes [16]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&memoryPolicy)), uintptr(unsafe.Pointer(&nodes)), 8*unsafe.Sizeof(nodes), 0, 0, 0)
	return fmt.Appendln(append(all, label...), personality, memoryPolicy, nodes)
}

var lastingStatus = []string{
	"Gid", "Groups", "CapBnd", "NoNewPrivs", "Seccomp", "Seccomp_filters", "THP_enabled", "Speculation_Store_Bypass", "SpeculationIndirectBranch",
}

// needs is what a caller's unit must be able to have.
type needs struct {
	Traits   inherit.Traits
	OOMScore int
}

// OOMScore is the adjustment of this process's score.
func OOMScore() int {
	content, _ := os.ReadFile(oomScoreFile)
	score, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return score
}

const oomScoreFile = "/proc/self/oom_score_adj"

// suits says whether this keeper's tasks can be given all that a caller has, and will live to serve it.
func (k *keeper) suits(caller *needs) bool {
	if caller.Traits.Within(k.own.Traits) != caller.Traits || k.own.OOMScore > max(caller.OOMScore, 0) {
		return false
	}
	if k.worn() {
		_ = k.stop(false) // If it has units, it ends when it is idle.
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	const filesAtRest, filesPerUnit = 32, 16
	return uint64(filesAtRest+filesPerUnit*len(k.leases)) < k.own.Traits.Hard[unix.RLIMIT_NOFILE]
}

// worn says that the keeper or its containerd has used half of a hard limit on processor time or on the
// size of files. It then takes no more units, and keeps the rest for the ends of those that it has.
func (k *keeper) worn() bool {
	if most := k.own.Traits.Hard[unix.RLIMIT_FSIZE]; most != inherit.Unlimited {
		if info, err := os.Stat(filepath.Join(k.dir, database)); err == nil && uint64(2*info.Size()) > most {
			return true
		}
	}
	seconds := k.own.Traits.Hard[unix.RLIMIT_CPU]
	if seconds == inherit.Unlimited {
		return false
	}
	return slices.ContainsFunc([]int{os.Getpid(), k.containerd.pid()}, func(pid int) bool {
		var used unix.Timespec
		const scheduled = 2 // This is how clock_getcpuclockid names a process's clock.
		return unix.ClockGettime(int32(^pid<<3|scheduled), &used) == nil && uint64(2*used.Nano()/1e9) >= seconds
	})
}

// shedThreadTraits undoes, as far as it may, what would hold back the keeper that this thread starts.
func shedThreadTraits() {
	t := inherit.Own()
	if t.Nice > 0 {
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, 0)
	}
	if !t.RealTime() {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, unix.SCHED_NORMAL, uintptr(unsafe.Pointer(new(int32))))
	}
	if !t.RealTimeIO() {
		_, _, _ = unix.RawSyscall(unix.SYS_IOPRIO_SET, inherit.IOProcess, 0, 0)
	}
	var all unix.CPUSet
	all.Fill()
	_ = unix.SchedSetaffinity(0, &all)
	const usualSlack = 50_000 // nanoseconds
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, usualSlack, 0, 0, 0)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
}

// countedLimits are those that a user namespace is held to for good, at the soft values of its maker.
var countedLimits = []int{unix.RLIMIT_NPROC, unix.RLIMIT_SIGPENDING, unix.RLIMIT_MSGQUEUE, unix.RLIMIT_MEMLOCK}

// raiseCountedLimits is for the moment at which a keeper is started.
func raiseCountedLimits() (restore func()) {
	t := inherit.Own()
	for _, resource := range countedLimits {
		_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: t.Hard[resource], Max: t.Hard[resource]})
	}
	return func() {
		for _, resource := range countedLimits {
			_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: t.Soft[resource], Max: t.Hard[resource]})
		}
	}
}

// shedProcessTraits is the keeper's own part of shedThreadTraits. It returns what is left.
func shedProcessTraits() needs {
	unix.Umask(0o022)
	if OOMScore() > 0 {
		_ = os.WriteFile(oomScoreFile, []byte("0"), 0)
	}
	// Only root can raise a hard limit, and not in every container.
	wanted := map[int]uint64{unix.RLIMIT_NOFILE: 1 << 20}
	for _, resource := range []int{unix.RLIMIT_CPU, unix.RLIMIT_FSIZE, unix.RLIMIT_DATA, unix.RLIMIT_AS, unix.RLIMIT_NPROC} {
		wanted[resource] = inherit.Unlimited
	}
	for resource, hard := range inherit.Read().Hard {
		limit := unix.Rlimit{Cur: hard, Max: hard}
		switch resource {
		case unix.RLIMIT_STACK:
			limit.Cur = min(hard, 8<<20) // It is also the size of each thread's.
		case unix.RLIMIT_CORE:
			limit.Cur = 0
		}
		if most := wanted[resource]; most <= hard || unix.Setrlimit(resource, &unix.Rlimit{Cur: most, Max: most}) != nil {
			_ = unix.Setrlimit(resource, &limit)
		}
	}
	closeStrayFiles()
	return needs{inherit.Read(), OOMScore()}
}

// closeStrayFiles lets go of the locks and pipes that the first caller was given. All of Go's own files close at an exec.
func closeStrayFiles() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > reportFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}

// lendLimits raises the hard limits of an init that descends from somebody else's containerd to the keeper's.
func (k *keeper) lendLimits(pid int) {
	for resource, hard := range k.own.Traits.Hard {
		var limit unix.Rlimit
		if unix.Prlimit(pid, resource, nil, &limit) == nil && limit.Max < hard {
			limit.Max = hard
			_ = unix.Prlimit(pid, resource, &limit, nil) // Root may lack that right.
		}
	}
}

// blameLimits adds to a failure of the keeper the hard limits that may have caused it.
func blameLimits(err error) error {
	var tight []string
	for _, limit := range []struct {
		resource int
		enough   uint64
		name     string
	}{
		{unix.RLIMIT_FSIZE, 64 << 20, "the size of files (ulimit -f)"}, {unix.RLIMIT_NOFILE, 256, "open files (ulimit -n)"},
		{unix.RLIMIT_AS, 8 << 30, "address space (ulimit -v)"}, {unix.RLIMIT_DATA, 1 << 30, "data (ulimit -d)"},
		{unix.RLIMIT_NPROC, 256, "processes (ulimit -u)"}, {unix.RLIMIT_CPU, 10, "processor time (ulimit -t)"},
	} {
		if inherit.Own().Hard[limit.resource] < limit.enough {
			tight = append(tight, limit.name)
		}
	}
	if _, stopped := errors.AsType[*stall.Error](err); err == nil || stopped || tight == nil {
		return err
	}
	return fmt.Errorf("%w\nYour hard limit on %s may be too low for containerd; make it a soft one (ulimit -S), which binds only the unit and its supervisor", err, strings.Join(tight, " or "))
}
