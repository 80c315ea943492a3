package bench

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"agent-supervisor/test/rig"
)

func BenchmarkWarmStart(b *testing.B) {
	w := newBench(b)
	bubblewrap := contender{"bwrap", func() *exec.Cmd {
		return w.Program("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--bind", w.Workspace, w.Workspace, "--proc", "/proc", "--dev", "/dev", "true")
	}}
	race(b, 31, w.ours(nil, "true"), w.ctr("true"), srt(w.Rig), bubblewrap)
}

func BenchmarkColdStart(b *testing.B) {
	r := newRepository(b)
	race(b, 21, contender{"ours", func() *exec.Cmd {
		r.Run("daemon", "stop").Want(0)
		return r.Command("run", "--", "true")
	}}, srt(r))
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

// BenchmarkFiftyUnits reports the memory of each supervisor and its init, with a share of the keeper's.
func BenchmarkFiftyUnits(b *testing.B) {
	const n = 50
	r := newRepository(b)
	began := time.Now()
	units := make([]*rig.Background, n)
	for i := range units {
		units[i] = r.Background(r.Command("run", "--canary-env", "TOKEN", "--", "sh", "-c", `echo x >> AGENTS.md; echo $TOKEN; read _ || true`))
	}
	pids := []int{}
	for _, unit := range units {
		unit.Await("REDACTED")
		pids = append(pids, unit.Process.Pid)
	}
	b.ReportMetric(time.Since(began).Seconds(), "s-to-start")
	for pid, command := range rig.Processes(r.Units()...) {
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
	for _, unit := range units {
		unit.Input.Close()
	}
	for _, unit := range units {
		unit.Finish().Want(0, "1 attempt blocked, 1 canary leak redacted").Prints("[REDACTED:TOKEN]\n")
	}
	b.ReportMetric(total/n, "MB-each")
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
