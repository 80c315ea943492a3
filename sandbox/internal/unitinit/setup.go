package unitinit

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

// These are not in package syscall; see the comment on init for why that matters.
const (
	setModeFilter    = 1
	flagAllThreads   = 1<<0 | 1<<4 // TSYNC and TSYNC_ESRCH
	flagAllowSpec    = 1 << 2
	flagNewListener  = 1 << 3
	flagWaitKillable = 1 << 5
	flagRestart      = 1 << 6 // RESTART_BEFORE_RECV
	instructionSize  = 8
)

var seccompCall = map[string]uintptr{"amd64": 317, "arm64": 277}[runtime.GOARCH]

func (s *Setup) apply() (*os.File, error) {
	for _, file := range s.Files {
		if err := file.plant(); err != nil {
			return nil, fmt.Errorf("plant a file in the unit: %w", err)
		}
	}
	program := syscall.SockFprog{
		Len:    uint16(len(s.Filter) / instructionSize),
		Filter: (*syscall.SockFilter)(unsafe.Pointer(unsafe.SliceData(s.Filter))),
	}
	load := func(flags uintptr) (uintptr, syscall.Errno) {
		fd, _, errno := syscall.Syscall(seccompCall, setModeFilter, flagAllThreads|flagAllowSpec|flagNewListener|flags,
			uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	// Linux 7.4 can restart a call that a signal interrupts before it is looked at, and 5.19 can keep signals from it after that.
	fd, errno := load(flagWaitKillable | flagRestart)
	for _, older := range []uintptr{flagWaitKillable, 0} {
		if errno == syscall.EINVAL {
			fd, errno = load(older)
		}
	}
	if errno != 0 {
		return nil, fmt.Errorf("load the seccomp filter: %w", errno)
	}
	return os.NewFile(fd, "seccomp"), nil
}

func (f File) plant() error {
	if _, err := os.Lstat(f.Path); err == nil && f.Optional {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(f.Path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(f.Path, f.Content, 0o600)
}

// Threads is the most that the init has, spare ones included.
const Threads = 11

const spareThreads = 5

// resetSignals takes the Go runtime's handlers away: the kernel gives process 1
// only those of its unit's signals that it has a handler for.
func resetSignals() {
	var defaultAction [4]uintptr
	const setSize = 8
	for signal := syscall.SIGHUP; signal <= syscall.SIGSYS; signal++ {
		if signal != syscall.SIGURG { // The scheduler uses it.
			// It fails for the two that can have no handler.
			_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&defaultAction)), 0, setSize, 0, 0)
		}
	}
}

// reserveThreads leaves the runtime idle threads. It could not make one later,
// in a unit that has used up its limit on processes, and would crash.
func reserveThreads() {
	var made sync.WaitGroup
	made.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			made.Done()
			made.Wait()
		}()
	}
	made.Wait()
}
