package bench

import (
	"fmt"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// BenchmarkCommit times "git commit -a" of one file among 100,000, by the clock beside git. A unit's first commit also reads the index.
func BenchmarkCommit(b *testing.B) {
	r := newRepository(b)
	r.Host(`python3 -c '
import os
for i in range(100000):
    os.makedirs(f"src/{i//2000}/{i//20}", exist_ok=True)
    open(f"src/{i//2000}/{i//20}/file{i}.c", "w").write(str(i % 100))'
		git config gc.auto 0; git add -A; git commit -qm all; git gc -q; sleep 1; git status -s`)
	const script = `for i in 1 2; do echo more >>src/0/0/file0.c; sleep 0.3; began=$(date +%s%N); git commit -qam more; echo $(($(date +%s%N) - began)); done`
	for name, before := range map[string]string{"clean": "git checkout -q AGENTS.md", "edited": "echo more >>AGENTS.md"} {
		var host, first, later []float64
		for range 15 {
			var a, c, d float64
			time.Sleep(settle)
			_, err := fmt.Sscan(r.Host(script), &a, &a)
			rig.Must(b, err)
			r.Host(before)
			_, err = fmt.Sscan(r.Shell(script).Want(0).Stdout, &c, &d)
			rig.Must(b, err)
			host, first, later = append(host, a/1e6), append(first, c/1e6), append(later, d/1e6)
		}
		b.ReportMetric(rig.Median(host), "host-ms")
		b.ReportMetric(medianRatio(first, host), name+"-first/host")
		b.ReportMetric(medianRatio(later, host), name+"-later/host")
	}
	b.ReportMetric(0, "ns/op")
}
