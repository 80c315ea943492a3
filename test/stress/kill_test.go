package stress

import (
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// A fault befalls one process of the rig's own.
type fault struct {
	victim string
	signal syscall.Signal
	// phase is what the moment is counted from: the unit's "start", a live "change", or its "end".
	phase  string
	moment time.Duration
}

var victims = []string{"supervisor", "shim", "containerd", "keeper", "init"}

func TestFaultsAtRandomMoments(t *testing.T) {
	t.Parallel()
	t.Log("seed", *seed)
	for stream, user := range []string{"root", "rootless"} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			drawFaults(t, user == "rootless", rand.New(rand.NewPCG(*seed, uint64(stream))))
		})
	}
}

func drawFaults(t *testing.T, rootless bool, random *rand.Rand) {
	r := newRig(t)
	config := r.Host("git init -q ../library; cat ../library/.git/config")
	if rootless {
		r.Unprivileged()
	}
	wantRecovered(r)
	began := time.Now()
	r.Shell("true", r.HostNetwork()...).Want(0)
	// The moments cover a start with no spare, however long that takes here, and a little of the run.
	span := time.Since(began) * 3 / 2
	for i := range *kills / 2 {
		f := fault{
			victim: victims[i%len(victims)], signal: []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGSTOP}[i%3],
			phase: []string{"start", "start", "change", "end"}[random.IntN(4)],
			// Most steps take far less than the span.
			moment: time.Duration(random.Int64N(int64(span))) >> random.IntN(4),
		}
		t.Logf("%+v", f)
		wantSafe(r, f.befall(r))
		if r.Read("../library/.git/config") != config {
			t.Fatal("the protected file of the added mount changed")
		}
		wantRecovered(r)
		r.Run("prune", "--all").Want(0)
	}
}

// befall runs a unit through the fault, and returns its output.
func (f fault) befall(r *rig.Rig) string {
	keeper := r.Keepers()[0]
	task, first := r.Spare()
	unit := r.Background(r.Command(restlessUnit("--name", "restless")...))
	if f.phase != "start" {
		unit.Await("REDACTED")
	}
	switch f.phase {
	case "change":
		defer r.Background(r.Command("allow", "restless", "--mount", "../library:/mnt/library:rw", "--host", "listed.example")).Finish()
	case "end":
		rig.Must(r.T, unit.Process.Signal(syscall.SIGINT))
	}
	time.Sleep(f.moment)
	pid := map[string]int{
		"supervisor": unit.Process.Pid, "containerd": keeper.ContainerdPID, "keeper": keeper.PID, "init": first, "shim": shim(task),
	}[f.victim]
	// It may have ended just now.
	if pid > 0 && syscall.Kill(pid, f.signal) == nil && f.signal == syscall.SIGSTOP {
		// Each save takes the file's mount away, and the stopped process may be the one to put it back.
		for range 20 {
			r.Host("cp -p AGENTS.md ../saved; mv ../saved AGENTS.md")
		}
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
	// A unit that the fault did not end is ended as its user would.
	done := make(chan rig.Result)
	go func() { done <- unit.Finish() }()
	for {
		select {
		case result := <-done:
			return result.Stdout
		case <-time.After(100 * time.Millisecond):
			_ = unit.Process.Signal(syscall.SIGINT)
		}
	}
}

// shim finds the shim of a task, or 0 if it has ended.
func shim(task string) int {
	for pid, command := range rig.Processes(task) {
		if strings.Contains(command, "containerd-shim") {
			return pid
		}
	}
	return 0
}

func TestViewersAreKilledAndStopped(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Run(restlessUnit("--name", "restless", "--detach", "--tty")...).Want(0)
	var shown []string
	for i := range *kills / 2 {
		// Once script is gone or stopped, the viewer has lost its terminal, or has one that hangs.
		viewer := r.Background(r.Program("script", "-qec", "exec supervisor attach restless", "/dev/null"))
		viewer.Await("REDACTED")
		rig.Must(t, viewer.Process.Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}[i%2]))
		before := len(r.Run("logs", "restless").Want(0).Stdout)
		r.Eventually("the unit goes on", func() bool { return len(r.Run("logs", "restless").Stdout) > before })
		_ = viewer.Process.Kill() // It may be dead.
		shown = append(shown, viewer.Finish().Stdout)
	}
	r.Run("stop", "restless").Want(0)
	wantSafe(r, strings.Join(shown, "\n"))
	wantRecovered(r)
}
