package bench

import (
	"os/exec"
	"syscall"
	"testing"

	"agent-supervisor/internal/rig"
)

// BenchmarkAuditQueryAgainstJq reports the CPU time of each view of a million
// records as a share of that of "jq -c .", and the most memory that one took.
func BenchmarkAuditQueryAgainstJq(b *testing.B) {
	r := rig.New(b)
	r.Write("docs/page", "")
	r.Shell("! touch docs/NUMBER", "--protect", "docs", "--name", "big").Want(0)
	path := r.State + "/units/" + r.Units()[0] + "/audit.jsonl"
	r.Host(`awk '/write.blocked/ { n = index($0, "NUMBER"); for (i = 0; i < 1000000; i++) print substr($0, 1, n) i substr($0, n + 1); exit }' ` +
		path + ` > big && mv big ` + path)
	cost := func(cmd *exec.Cmd) (seconds, mib float64) {
		rig.Must(b, cmd.Run())
		s := cmd.ProcessState
		return (s.UserTime() + s.SystemTime()).Seconds(), float64(s.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	}
	for b.Loop() {
		jq, _ := cost(r.Program("jq", "-c", ".", path))
		records, recordsMemory := cost(r.Command("audit", "--json", "--kind", "write.blocked"))
		findings, findingsMemory := cost(r.Command("audit"))
		b.ReportMetric(records/jq, "records/jq")
		b.ReportMetric(findings/jq, "findings/jq")
		b.ReportMetric(max(recordsMemory, findingsMemory), "MiB")
	}
}
