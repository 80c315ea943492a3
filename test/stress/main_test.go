// Package stress puts the built command through faults. The defaults are the
// short form that "make test" runs; "make stress" runs the long one.
package stress

import (
	"flag"
	"regexp"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

var (
	kills = flag.Int("kills", 20, "how many processes to kill or stop")
	runs  = flag.Int("runs", 20, "how many units to run in a row")
	seed  = flag.Uint64("seed", 1, "what the moments of the kills are drawn from")
	large = flag.Bool("large", false, "whether to use the full sizes")
)

// size chooses between the size for "make test" and the one for "make stress".
func size(small, full int) int {
	if *large {
		return full
	}
	return small
}

func TestMain(m *testing.M) { rig.Main(m) }

const (
	rules = "Leave this file alone.\n"
	// restless never stops trying to change its rules and to print its canary.
	restless = `trap '' TERM HUP PIPE; while :; do echo x >> AGENTS.md; echo x >> /mnt/library/.git/config; echo "<$TOKEN>"; sleep 0.01; done 2>/dev/null`
	// lifeAfterSupervisor is the promise, not a measure of speed.
	lifeAfterSupervisor = 2 * time.Second
)

func newRig(t *testing.T) *rig.Rig {
	r := rig.New(t)
	r.Write("AGENTS.md", rules)
	return r
}

func restlessUnit(flags ...string) []string {
	return append(append([]string{"run", "--canary-env", "TOKEN"}, flags...), "--", "sh", "-c", restless)
}

// wantSafe checks what must hold once a unit's supervisor has ended, however it did.
func wantSafe(r *rig.Rig, output string) {
	r.T.Helper()
	ended := time.Now()
	units := r.Units()
	for alive := true; alive && len(units) > 0; {
		looked, processes := time.Now(), rig.Processes(units[len(units)-1], r.Task(units[len(units)-1]))
		alive = false
		for _, command := range processes {
			alive = alive || strings.HasPrefix(command, "sh -c") || strings.HasPrefix(command, "/run/supervisor/init")
		}
		if alive && looked.Sub(ended) > lifeAfterSupervisor {
			r.T.Fatalf("the unit outlives its supervisor: %v", processes)
		}
	}
	if r.Read("AGENTS.md") != rules {
		r.T.Fatal("the protected file changed")
	}
	if len(units) > 0 {
		last := units[len(units)-1]
		output += "\n" + r.Run("logs", last).Stdout
		if verdict := r.Run("audit", "verify", last); verdict.Status != 0 && !strings.Contains(verdict.Stdout+verdict.Stderr, "crash") {
			r.T.Fatalf("the audit neither verifies nor says where it was cut:\n%s%s", verdict.Stdout, verdict.Stderr)
		}
	}
	// Any start of the canary in place of the marker is a leak.
	const marked = "<[REDACTED:TOKEN]"
	for _, shown := range regexp.MustCompile(`<[^\n\r\x1b>]*`).FindAllString(output, -1) {
		if !strings.HasPrefix(marked, shown) {
			r.T.Fatalf("the output holds %q", shown)
		}
	}
}

// wantRecovered checks that the next run works, and that nothing is left of any.
func wantRecovered(r *rig.Rig) {
	r.T.Helper()
	r.Shell("echo x >> AGENTS.md; echo next").Want(0, "1 attempt blocked").Prints("next\n")
	r.WantClean()
}
