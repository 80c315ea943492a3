package warden

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/policy"
)

// A node has one version of cgroups, so the cluster's tests cannot show both.
func TestLimitsAreOnlyLowered(t *testing.T) {
	type file struct{ name, before, after string }
	for _, c := range []struct {
		files   []file
		refusal string
	}{
		{files: []file{{"memory.max", "max", "134217728"}, {"cpu.max", "max 50000", "75000"}, {"pids.max", "max", "1128"}}},
		{files: []file{{"memory.max", "1000", "1000"}, {"cpu.max", "1000 50000", "1000"}, {"pids.max", "10", "10"}}},
		{files: []file{
			{"memory.limit_in_bytes", "999999999", "134217728"}, {"pids.max", "2000", "1128"},
			{"cpu.cfs_quota_us", "-1", "150000"}, {"cpu.cfs_period_us", "100000", "100000"},
		}},
		{files: []file{{"memory.max", "max", "134217728"}, {"cpu.max", "max 50000", "75000"}}, refusal: "limits.pids"},
	} {
		dir, group := t.TempDir(), cgroup{}
		for _, f := range c.files {
			opened, err := os.Create(filepath.Join(dir, f.name))
			if err == nil {
				_, err = opened.WriteString(f.before)
			}
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { opened.Close() })
			group[f.name] = opened
		}
		err := group.hold(policy.Limits{Memory: 64 << 20, CPUs: 1.5, Pids: 1000})
		if (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%v: got %v", c.files, err)
		}
		for _, f := range c.files {
			if got, _ := os.ReadFile(filepath.Join(dir, f.name)); !strings.HasPrefix(string(got), f.after) {
				t.Errorf("%+v: got %s", f, got)
			}
		}
	}
}
