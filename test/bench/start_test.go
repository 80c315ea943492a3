package bench

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

func BenchmarkWarmStart(b *testing.B) {
	w, rootless := newBench(b), newRepository(b)
	rootless.Unprivileged()
	bubblewrap := contender{"bwrap", func() *exec.Cmd {
		return w.Program("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--bind", w.Workspace, w.Workspace, "--proc", "/proc", "--dev", "/dev", "true")
	}}
	peers := []contender{w.ctr("true"), codex(w.Rig), srt(w.Rig), bubblewrap}
	times := takeTurns(b, 31, append(peers, start("root", w.Rig), start("rootless", rootless))...)
	for i, peer := range peers {
		b.ReportMetric(medianRatio(times[len(peers)], times[i]), "root/"+peer.name)
		b.ReportMetric(medianRatio(times[len(peers)+1], times[i]), "rootless/"+peer.name)
	}
}

func start(name string, r *rig.Rig) contender {
	return contender{name, func() *exec.Cmd { return r.Command("run", "--", "true") }}
}

func BenchmarkColdStart(b *testing.B) {
	r := newRepository(b)
	race(b, 21, contender{"ours", func() *exec.Cmd {
		r.Run("daemon", "stop").Want(0)
		return r.Command("run", "--", "true")
	}}, srt(r))
}

// BenchmarkBackToBack leaves no time to make a spare between one run and the next.
func BenchmarkBackToBack(b *testing.B) {
	w := newBench(b)
	hundred := func(c contender) contender {
		return contender{c.name, func() *exec.Cmd {
			return w.Program("sh", append([]string{"-ec", `for i in $(seq 100); do "$@"; done`, "sh"}, c.command().Args...)...)
		}}
	}
	race(b, 3, hundred(start("ours", w.Rig)), hundred(w.ctr("true")))
}

// BenchmarkLargeWorkspace has 300,000 files, ten to a directory. A run must list them, as find does.
func BenchmarkLargeWorkspace(b *testing.B) {
	r := newRepository(b)
	for i := range 300_000 {
		r.Write(fmt.Sprintf("%d/%d/%d/f%d.c", i/10_000, i/300%34, i/10%30, i%10), "")
	}
	race(b, 11, start("ours", r), contender{"find", func() *exec.Cmd { return r.Program("find", "-name", "AGENTS.md") }})
}

func BenchmarkExec(b *testing.B) {
	w := newBench(b)
	w.Shell("exec sleep 3000", "--detach", "--name", "live").Want(0)
	defer w.Run("stop", "live")
	container, id := w.ctrRun("--detach", "sleep", "3000")
	rig.Must(b, container.Run())
	defer func() {
		w.Finish(w.ctrCommand("task", "delete", "--force", id)).Want(0)
		w.Finish(w.ctrCommand("container", "delete", id)).Want(0)
	}()
	race(b, 41, contender{"ours", func() *exec.Cmd { return w.Command("exec", "live", "--", "true") }},
		contender{"ctr", func() *exec.Cmd { return w.ctrCommand("task", "exec", "--exec-id", "once", id, "true") }})
}

// fiftyUnits returns once each has been refused a write.
func fiftyUnits(r *rig.Rig, flags ...string) (units []*rig.Background, end func()) {
	for range 50 {
		units = append(units, r.Background(r.Command(slices.Concat([]string{"run", "--canary-env", "TOKEN"}, flags,
			[]string{"--", "sh", "-c", `echo x >> AGENTS.md; echo $TOKEN; read _ || true`})...)))
	}
	for _, unit := range units {
		unit.Await("REDACTED")
	}
	return units, func() {
		for _, unit := range units {
			unit.Input.Close()
		}
		for _, unit := range units {
			unit.Finish().Want(0, "1 attempt blocked, 1 canary leak redacted").Prints("[REDACTED:TOKEN]\n")
		}
	}
}

// BenchmarkFiftyUnits reports the memory of each supervisor and its init, with a share of the keeper's.
func BenchmarkFiftyUnits(b *testing.B) {
	r := newRepository(b)
	began := time.Now()
	units, end := fiftyUnits(r)
	defer end()
	n, pids := len(units), []int{}
	for _, unit := range units {
		pids = append(pids, unit.Process.Pid)
	}
	b.ReportMetric(time.Since(began).Seconds(), "s-to-start")
	for pid, command := range rig.Processes(r.Tasks()...) {
		if strings.HasPrefix(command, "/run/supervisor/init") {
			pids = append(pids, pid)
		}
	}
	if len(pids) != 2*n {
		b.Fatalf("found %d of %d processes", len(pids), 2*n)
	}
	var total float64
	for _, pid := range append(pids, r.Keepers()[0].PID) {
		total += proportionalSize(b, pid)
	}
	b.ReportMetric(total/float64(n), "MB-each")
	b.ReportMetric(0, "ns/op")
}

func proportionalSize(b *testing.B, pid int) (megabytes float64) {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	rig.Must(b, err)
	_, size, _ := strings.Cut(string(rollup), "Pss:")
	_, err = fmt.Sscan(size, &megabytes)
	rig.Must(b, err)
	return megabytes * 1024 / 1e6
}
