package main

import (
	"runtime"
	"runtime/debug"
	"time"
)

// tuneRuntime fits Go's runtime to a supervisor, which starts in a hurry and then mostly waits.
func tuneRuntime() {
	// A thread that waits in the kernel, as the broker's and the watch's do, keeps its
	// place in Go's scheduler for up to 10 ms. With no place left, all else waits too.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 6))

	// The first collection of garbage would take a sixth of a unit's start.
	percent := debug.SetGCPercent(-1)
	time.AfterFunc(100*time.Millisecond, func() {
		debug.SetGCPercent(percent)
		debug.FreeOSMemory()
	})
}
