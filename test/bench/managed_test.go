package bench

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// BenchmarkManagedStart has the stored sample, of four files. What its rules cost by
// themselves is told from a start that has them as flags, on a machine with no managed policy.
func BenchmarkManagedStart(b *testing.B) {
	with, without := newRepository(b), newRepository(b)
	rig.Must(b, os.CopyFS(with.Managed(), os.DirFS(rig.Checkout+"/policy/testdata/v1/managed")))
	without.Managed()
	flags := []string{"run", "--timeout", "8h", "--canary-env", "AWS_SECRET_ACCESS_KEY"}
	for _, pattern := range []string{".github/workflows", "CODEOWNERS", "**/*.tf", "deploy"} {
		flags = append(flags, "--protect", pattern)
	}
	for _, pattern := range []string{"**/.env", "**/*.pem", "secrets"} {
		flags = append(flags, "--hide", pattern)
	}
	asFlags := contender{"flags", func() *exec.Cmd { return without.Command(append(flags, "--", "true")...) }}
	others := []contender{asFlags, start("plain", without)}
	rigs := map[string]*rig.Rig{with.Workspace: with, without.Workspace: without}
	times := timeTurns(b, 101, append(others, start("managed", with)), func(cmd *exec.Cmd) (time.Duration, error) {
		began := time.Now()
		if result := rigs[cmd.Dir].Finish(cmd); result.Status != 0 {
			return 0, fmt.Errorf("status %d: %s", result.Status, result.Stderr)
		}
		return time.Since(began), nil
	})
	for i, other := range others {
		var added []float64
		for round, took := range times[len(others)] {
			added = append(added, took-times[i][round])
		}
		b.ReportMetric(rig.Median(added), "ms-over-"+other.name)
	}
}
