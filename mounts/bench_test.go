package mounts

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

// sourceTree has ten files to a directory, three levels deep, and a repository.
func sourceTree(b *testing.B, files int) *policy.Policy {
	dir := workspace(b, "git init -q; touch AGENTS.md")
	for i := range files / 10 {
		sub := fmt.Sprintf("%s/part%d/module%d/package%d", dir, i/100, i/10%10, i%10)
		must(b, os.MkdirAll(sub, 0o755))
		for j := range 10 {
			must(b, syscall.Mknod(fmt.Sprintf("%s/source_file_%d.go", sub, j), syscall.S_IFREG|0o644, 0))
		}
	}
	p, err := policy.Load(policy.Request{Protect: []string{"**/*.snap"}}, policy.Caller{Dir: dir, Home: b.TempDir(), LookupEnv: os.LookupEnv})
	must(b, err)
	return p
}

func cpuTime(who int, f func()) time.Duration {
	before := rig.CPUTime(who)
	f()
	return rig.CPUTime(who) - before
}

// BenchmarkPlan compares the CPU time of planning 100,000 files with that of
// find listing them, and with that of planning a tenth as many.
func BenchmarkPlan(b *testing.B) {
	small, large := sourceTree(b, 10_000), sourceTree(b, 100_000)
	var tenth, plan, find time.Duration
	for b.Loop() {
		tenth += cpuTime(syscall.RUSAGE_SELF, func() { walked(b, small) })
		plan += cpuTime(syscall.RUSAGE_SELF, func() { walked(b, large) })
		find += cpuTime(syscall.RUSAGE_CHILDREN, func() { must(b, exec.Command("find", large.Workspace).Run()) })
	}
	b.ReportMetric(float64(plan)/float64(find), "plan/find")
	b.ReportMetric(float64(plan)/float64(tenth), "plan/tenth")
	b.ReportMetric(plan.Seconds()*1000/float64(b.N), "plan-cpu-ms")
}

// BenchmarkPlanSmall is the fixed cost that every run pays.
func BenchmarkPlanSmall(b *testing.B) {
	p := sourceTree(b, 10)
	for b.Loop() {
		walked(b, p)
	}
}
