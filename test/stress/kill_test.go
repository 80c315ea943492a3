package stress

import (
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/test/rig"
)

var victims = []string{"supervisor", "shim", "containerd", "keeper"}

func TestKillsAtRandomMoments(t *testing.T) {
	t.Log("seed", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	for _, rootless := range []bool{false, true} {
		r := newRig(t)
		if rootless {
			r.Unprivileged()
		}
		wantRecovered(r)
		began := time.Now()
		r.Shell("true").Want(0)
		// The moments cover a whole start, however long that takes here, and a little of the run.
		span := time.Since(began) * 3 / 2
		for i := range *kills / 2 {
			victim, moment := victims[i%len(victims)], time.Duration(random.Int64N(int64(span)))
			output := killOne(r, victim, moment, random.IntN(3) == 0)
			t.Logf("rootless %t: killed the %s after %v", rootless, victim, moment)
			wantSafe(r, output)
			wantRecovered(r)
			r.Run("prune", "--all").Want(0)
		}
	}
}

// killOne kills a process of the rig's own during a unit's start, or during its end.
func killOne(r *rig.Rig, victim string, moment time.Duration, atEnd bool) string {
	keeper := r.Keepers()[0]
	unit := r.Background(r.Command(restlessUnit()...))
	if atEnd {
		unit.Await("REDACTED")
		rig.Must(r.T, unit.Process.Signal(syscall.SIGINT))
		moment /= 3
	}
	time.Sleep(moment)
	pid := map[string]int{"supervisor": unit.Process.Pid, "containerd": keeper.ContainerdPID, "keeper": keeper.PID}[victim]
	if victim == "shim" {
		pid = shim(r)
	}
	if pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended just now.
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

// shim finds the shim of the rig's running unit, or 0 if there is none yet.
func shim(r *rig.Rig) int {
	units, _ := state.Dir(r.State).Units()
	for _, unit := range units {
		for pid, command := range rig.Processes(unit.ID) {
			if strings.Contains(command, "containerd-shim") {
				return pid
			}
		}
	}
	return 0
}
