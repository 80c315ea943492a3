package unitinit

// #include "fork.h"
import "C"

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"agent-supervisor/internal/inherit"
)

// child lists the system calls that turn a fork of the init into a command.
type child struct {
	state C.struct_child
	calls []C.struct_call
	// steps says what each call is for.
	steps  []string
	pinned runtime.Pinner
}

func (c *child) call(step string, number uintptr, arguments ...uintptr) {
	call := C.struct_call{number: C.uintptr_t(number)}
	for i, argument := range arguments {
		call.arguments[i] = C.uintptr_t(argument)
	}
	c.calls, c.steps = append(c.calls, call), append(c.steps, step)
}

// address keeps a value in place until the child has started.
func address[T any](c *child, value *T) uintptr {
	c.pinned.Pin(value)
	return uintptr(unsafe.Pointer(value))
}

// foreground gives the child a process group, and makes that the terminal's.
func (c *child) foreground(terminal uintptr) {
	c.call("make a process group", syscall.SYS_SETPGID)
	c.call("take the terminal", syscall.SYS_IOCTL, terminal, syscall.TIOCSPGRP, address(c, &c.state.pid))
}

// inherit gives the child the traits in which its caller differs from the init.
func (c *child) inherit(caller, init inherit.Traits) {
	t := caller.Within(init)
	if t.Umask != init.Umask {
		c.call("set the umask", syscall.SYS_UMASK, uintptr(t.Umask))
	}
	if t.Policy != init.Policy {
		c.call("set the scheduling policy", syscall.SYS_SCHED_SETSCHEDULER, 0, uintptr(t.Policy), address(c, new(int32(t.Priority))))
	}
	if t.Nice != init.Nice {
		c.call("set the niceness", syscall.SYS_SETPRIORITY, syscall.PRIO_PROCESS, 0, uintptr(t.Nice))
	}
	if t.IOPriority != init.IOPriority {
		c.call("set the I/O priority", syscall.SYS_IOPRIO_SET, inherit.IOProcess, 0, uintptr(t.IOPriority))
	}
	if t.TimerSlack != init.TimerSlack {
		c.call("set the timer slack", syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(t.TimerSlack))
	}
	if t.CPUs != init.CPUs {
		c.call("set the affinity", syscall.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(t.CPUs), address(c, &t.CPUs))
		c.calls[len(c.calls)-1].optional = 1 // The unit's cgroup may have none of those processors.
	}
	for resource := range inherit.Resources {
		if t.Soft[resource] != init.Soft[resource] || t.Hard[resource] != init.Hard[resource] {
			c.call("set a limit", syscall.SYS_PRLIMIT64, 0, uintptr(resource), address(c, &syscall.Rlimit{Cur: t.Soft[resource], Max: t.Hard[resource]}))
		}
	}
}

// start forks, makes the calls, and runs a program. It may be called again after a failure.
func (c *child) start(dir, program string, argv, env []string) (pid int, err error) {
	var lists [3][]*byte
	for i, list := range [][]string{{dir, program}, argv, env} {
		if lists[i], err = syscall.SlicePtrFromStrings(list); err != nil {
			return 0, err
		}
	}
	defer runtime.KeepAlive(&lists)
	prepared := len(c.calls)
	defer func() { c.calls, c.steps = c.calls[:prepared], c.steps[:prepared] }()
	if dir != "" {
		c.call("enter "+dir, syscall.SYS_CHDIR, address(c, lists[0][0]))
	}
	c.call("", syscall.SYS_EXECVE, address(c, lists[0][1]), address(c, &lists[1][0]), address(c, &lists[2][0]))
	c.pinned.Pin(&c.calls[0])
	c.state = C.struct_child{calls: &c.calls[0], count: C.int(len(c.calls))}
	C.start_child(&c.state) //nolint:gocritic // it faults the code that cgo makes of this
	errno := syscall.Errno(c.state.error)
	switch {
	case errno == 0:
		return int(c.state.pid), nil
	case c.state.pid == 0:
		return 0, errno
	}
	_, _ = syscall.Wait4(int(c.state.pid), nil, 0, nil) // The init's own reaping may be quicker.
	if step := c.steps[c.state.done]; step != "" {
		return 0, fmt.Errorf("%s: %w", step, errno)
	}
	return 0, errno
}
