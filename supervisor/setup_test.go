//go:build !quick

package supervisor

import (
	"os"
	"strings"
	"testing"
)

func TestRunSetsUpFirst(t *testing.T) {
	file := t.TempDir() + "/supervisor.yaml"
	const workload = `{version: 1, workloads: {job: {setup: [sh, -c, "cat; echo made | tee -a log"], command: [cat, log, "-"]}}}`
	if err := os.WriteFile(file, []byte(workload), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		when   SetupTime
		setsUp bool
		stdout string
	}{{"", true, "made\nin"}, {SetupAuto, false, "made\nin"}, {SetupAlways, true, "made\nmade\nin"}} {
		var stdout, stderr strings.Builder
		result, err := Run(t.Context(), Options{Workload: Workload{File: file}, Setup: c.when, Stdin: strings.NewReader("in"), Stdout: &stdout, Stderr: &stderr})
		if err != nil || stdout.String() != c.stdout || (result.Setup != "") != c.setsUp || strings.Contains(stderr.String(), "\nmade\n") != c.setsUp {
			t.Errorf("%q: %+v, %v, stdout %q, stderr %q", c.when, result, err, &stdout, &stderr)
		}
	}
	if e, err := Explain(t.Context(), Workload{File: file}); err != nil || e.Setup.Standing != "done" {
		t.Errorf("%+v, %v", e.Setup, err)
	}
}
