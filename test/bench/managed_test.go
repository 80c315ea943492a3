package bench

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// sameRules is a workload file with what the stored managed policy requires, as far as one can say it.
const sameRules = `version: 1
workloads:
  default:
    protect: [.github/workflows, CODEOWNERS, "**/*.tf", deploy]
    hide: ["**/.env", "**/*.pem", secrets]
    canaries: [{env: AWS_SECRET_ACCESS_KEY}]
    stop_on_leak: true
    seccomp: {deny: [ptrace]}
    limits: {timeout: 8h, tokens: 50M}
    env: {CORP_SANDBOX: "1"}
`

// BenchmarkManagedStart has the stored sample, of four files. What its rules cost by themselves
// is told from a start that has them in its workload file, on a machine with no managed policy.
func BenchmarkManagedStart(b *testing.B) {
	with, same, without := newRepository(b), newRepository(b), newRepository(b)
	rig.Must(b, os.CopyFS(with.Managed(), os.DirFS(rig.Checkout+"/policy/testdata/v1/managed")))
	same.Managed()
	without.Managed()
	const noRules = "version: 1\nworkloads: {default: {}}\n"
	with.Write("supervisor.yaml", noRules)
	same.Write("supervisor.yaml", sameRules)
	without.Write("supervisor.yaml", noRules)
	others := []contender{start("same-rules", same), start("no-rules", without)}
	rigs := map[string]*rig.Rig{with.Workspace: with, same.Workspace: same, without.Workspace: without}
	times := timeTurns(b, 401, append(others, start("managed", with)), func(cmd *exec.Cmd) (time.Duration, error) {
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
