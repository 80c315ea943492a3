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
	times := takeTurns(b, 31, append(peers, start("root", w.Rig, rig.Binary), start("rootless", rootless, rig.Binary))...)
	for i, peer := range peers {
		b.ReportMetric(medianRatio(times[len(peers)], times[i]), "root/"+peer.name)
		b.ReportMetric(medianRatio(times[len(peers)+1], times[i]), "rootless/"+peer.name)
	}
}

func start(name string, r *rig.Rig, program string) contender {
	return contender{name, func() *exec.Cmd { return r.Program(program, "run", "--", "true") }}
}

// besideRelease races this build and the last release, each with a keeper of its own.
func besideRelease(b *testing.B, rounds int, enter func(name string, r *rig.Rig, program string) contender) {
	release := rig.Checkout + "/build/release/bin/supervisor"
	theirs := newRepository(b)
	b.Cleanup(func() { theirs.Finish(theirs.Program(release, "daemon", "stop")).Want(0) })
	race(b, rounds, enter("ours", newRepository(b), rig.Binary), enter("release", theirs, release))
}

func BenchmarkColdStart(b *testing.B) {
	besideRelease(b, 21, func(name string, r *rig.Rig, program string) contender {
		return contender{name, func() *exec.Cmd {
			r.Finish(r.Program(program, "daemon", "stop")).Want(0)
			return start(name, r, program).command()
		}}
	})
}

// BenchmarkBackToBack leaves no time to make a spare between one run and the next.
func BenchmarkBackToBack(b *testing.B) {
	besideRelease(b, 3, func(name string, r *rig.Rig, program string) contender {
		return contender{name, func() *exec.Cmd {
			return r.Program("sh", "-ec", `for i in $(seq 100); do "$0" run -- true; done`, program)
		}}
	})
}

// BenchmarkLargeWorkspace has 300,000 files, ten to a directory.
func BenchmarkLargeWorkspace(b *testing.B) {
	besideRelease(b, 11, func(name string, r *rig.Rig, program string) contender {
		for i := range 300_000 {
			r.Write(fmt.Sprintf("%d/%d/%d/f%d.c", i/10_000, i/300%34, i/10%30, i%10), "")
		}
		return start(name, r, program)
	})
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
