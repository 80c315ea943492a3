package bench

import (
	"slices"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// slowdown times a program on the host that does nothing but read and write, between begin and end and outside them.
func slowdown(r *rig.Rig, begin func() (end func())) float64 {
	fastest := func() float64 {
		var times []float64
		for range 9 {
			began := time.Now()
			r.Host("dd if=/dev/zero of=/dev/null bs=1 count=500000 status=none")
			times = append(times, time.Since(began).Seconds())
		}
		return slices.Min(times)
	}
	var ratios []float64
	for range 5 {
		alone := fastest()
		end := begin()
		ratios = append(ratios, fastest()/alone)
		end()
	}
	return rig.Median(ratios)
}

// BenchmarkHostCalls has fifty units up.
func BenchmarkHostCalls(b *testing.B) {
	r := newRepository(b)
	for _, guard := range []string{"broker", "mounts"} {
		b.ReportMetric(slowdown(r, func() func() {
			_, end := fiftyUnits(r, "--guard", guard)
			r.Spare()
			return func() {
				end()
				r.Run("daemon", "stop").Want(0)
			}
		}), guard+"/none")
	}
	b.ReportMetric(0, "ns/op")
}
