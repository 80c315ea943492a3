package unitinit

import (
	"runtime"
	"sync"
	"syscall"
	"unsafe"
)

// Threads is the most that the init has, spare ones included.
const Threads = 11

const spareThreads = 5

// resetSignals takes the Go runtime's handlers away: the kernel gives process 1
// only those of its unit's signals that it has a handler for. Commands then
// start with no signal ignored, too.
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
