package rig

import (
	"slices"
	"syscall"
	"time"
)

// CPUTime is the processor time used so far by this process, for
// syscall.RUSAGE_SELF, or by its ended children. It is steadier than the clock
// on a busy machine.
func CPUTime(who int) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(who, &usage); err != nil {
		panic(err) // only an unknown who fails
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Median is the middle value, or the higher of the two in the middle.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
