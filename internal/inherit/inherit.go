// Package inherit describes what a process hands down to the programs that it starts. A unit's commands
// descend from the keeper, and not from their caller, so this has to be carried over to them.
//
// The unit's init imports this package, so it uses no more than package syscall.
package inherit

import (
	"syscall"
	"unsafe"
)

// Traits can be set between a fork and an exec, as far as Within says.
type Traits struct {
	// Soft and Hard hold the limits, by the number of their resource.
	Soft, Hard [Resources]uint64
	Nice       int
	// Policy and Priority are the scheduler's.
	Policy, Priority int
	IOPriority       int
	// CPUs is the mask of the affinity.
	CPUs       [128]uint64
	Umask      int
	TimerSlack int
}

// Resources is how many kinds of limit Linux has.
const Resources = 16

// Unlimited is the value of a limit that is not set.
const Unlimited = ^uint64(0)

// IOProcess tells the calls for the I/O priority that they are given a process.
const IOProcess = 1

// These are not in package syscall.
const (
	policyNormal = 0
	policyBatch  = 3
	policyIdle   = 5
	resetOnFork  = 0x40000000

	ioClassShift = 13
	ioRealTime   = 1
)

// Read returns the traits of the calling thread. It changes the umask for a moment.
func Read() Traits {
	var t Traits
	// None of these calls fails for the caller's own thread.
	get := func(call, a, b uintptr) int {
		result, _, _ := syscall.RawSyscall(call, a, b, 0)
		return int(result)
	}
	t.ReadLimits()
	t.Nice = 20 - get(syscall.SYS_GETPRIORITY, syscall.PRIO_PROCESS, 0)
	t.Policy = get(syscall.SYS_SCHED_GETSCHEDULER, 0, 0)
	t.IOPriority = get(syscall.SYS_IOPRIO_GET, IOProcess, 0)
	t.TimerSlack = get(syscall.SYS_PRCTL, syscall.PR_GET_TIMERSLACK, 0)
	var priority int32
	_, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_GETPARAM, 0, uintptr(unsafe.Pointer(&priority)), 0)
	_, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_GETAFFINITY, 0, unsafe.Sizeof(t.CPUs), uintptr(unsafe.Pointer(&t.CPUs)))
	t.Priority = int(priority)
	t.Umask = syscall.Umask(0o077)
	syscall.Umask(t.Umask)
	if t.Policy&resetOnFork != 0 {
		t.Policy, t.Nice = t.Policy&^resetOnFork, max(t.Nice, 0)
		if t.RealTime() {
			t.Policy, t.Priority = policyNormal, 0
		}
	}
	return t
}

// ReadLimits brings the limits up to date.
func (t *Traits) ReadLimits() {
	for resource := range Resources {
		var limit syscall.Rlimit
		_ = syscall.Getrlimit(resource, &limit) // It fails only for an unknown resource.
		t.Soft[resource], t.Hard[resource] = limit.Cur, limit.Max
	}
}

// RealTime says that it takes a privilege to get the scheduler's policy.
func (t Traits) RealTime() bool {
	return t.Policy != policyNormal && t.Policy != policyBatch && t.Policy != policyIdle
}

// RealTimeIO says the same of the priority for input and output.
func (t Traits) RealTimeIO() bool { return t.IOPriority>>ioClassShift == ioRealTime }

// Within returns as much of t as a child of parent can take on with no privilege.
func (t Traits) Within(parent Traits) Traits {
	for resource, most := range parent.Hard {
		t.Soft[resource], t.Hard[resource] = min(t.Soft[resource], most), min(t.Hard[resource], most)
	}
	t.Nice = max(t.Nice, parent.Nice)
	if t.RealTime() || parent.Policy == policyIdle {
		t.Policy, t.Priority = parent.Policy, parent.Priority
	}
	if t.RealTimeIO() {
		t.IOPriority = parent.IOPriority
	}
	return t
}
