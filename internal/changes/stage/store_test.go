package stage

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/safefs"
)

//go:embed testdata/v1
var sampleV1 embed.FS

func (f *fixture) shell(script string) string {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = f.policy.Workspace, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

func loadSample(t *testing.T, edit *strings.Replacer) *fixture {
	f := newFixture(t, false, nil)
	f.stage = &Stage{unit: f.unit}
	script, err := sampleV1.ReadFile("testdata/v1/workspace.sh")
	must(t, err)
	f.shell(string(script))
	sample, err := fs.Sub(sampleV1, "testdata/v1/stage")
	must(t, err)
	must(t, os.CopyFS(f.stage.path(), sample))
	workspace, err := safefs.Name(f.policy.Workspace).MarshalText()
	must(t, err)
	for _, name := range []string{recordFile, changesFile} {
		data, err := fs.ReadFile(sample, name)
		must(t, err)
		data = bytes.ReplaceAll(data, []byte("/WORKSPACE"), workspace)
		must(t, os.WriteFile(f.stage.path(name), []byte(edit.Replace(string(data))), 0o600))
	}
	return f
}

func TestAVersion1StageStillApplies(t *testing.T) {
	f := loadSample(t, strings.NewReplacer())
	var before baseline
	must(t, f.stage.load(baselineFile, &before))
	again, err := json.Marshal(before)
	must(t, err)
	if stored, _ := sampleV1.ReadFile("testdata/v1/stage/" + baselineFile); string(stored) != string(again)+"\n" {
		t.Errorf("the baseline reads as %s", again)
	}
	if result := f.apply(Options{}); len(result.omitted) != 1 || result.omitted[0] != (omission{"CLAUDE.md", isProtected}) {
		t.Errorf("omitted %q", result.omitted)
	}
	got := f.shell("ls | cat -v; cat link* moved/file; git show refs/supervisor/" + f.unit.ID + "/heads/main:edit")
	if want := "edit\nlinkM-^?\nmoved\nnew\nmoves\nnew\n"; got != want {
		t.Errorf("the workspace has %q, want %q", got, want)
	}
}

func TestAStageThatCannotBeReadIsKeptUntilDiscarded(t *testing.T) {
	for says, edit := range map[string]*strings.Replacer{
		"has version 2": strings.NewReplacer(`"v":1,"changes":[`, `"v":2,"changes":[7,`),
		"is damaged":    strings.NewReplacer(`"changes":[`, `"changes":`),
	} {
		f := loadSample(t, edit)
		_, err := Dir(f.unit.Dir).Apply(context.Background(), Options{})
		wantError(t, err, says)
		if !Dir(f.unit.Dir).Pending() {
			t.Errorf("a stage that %s is not pending", says)
		}
		if _, err := Dir(f.unit.Dir).Discard(); err != nil || Dir(f.unit.Dir).Pending() {
			t.Errorf("a stage that %s was not discarded: %v", says, err)
		}
	}
}

// BenchmarkCreateAndSeal is what staging adds to a run, in CPU time, as a ratio
// to a find that lists the same facts of each file.
func BenchmarkCreateAndSeal(b *testing.B) {
	for _, dirs := range []int{100, 1000} {
		b.Run(fmt.Sprint(dirs*100, "files"), func(b *testing.B) {
			f := newFixtureIn(b, os.TempDir(), false, nil)
			f.shell(fmt.Sprintf("seq %d | xargs mkdir; for d in *; do seq -f $d/%%g 100; done | xargs touch", dirs))
			var ours, find time.Duration
			for b.Loop() {
				start, startFind := rig.CPUTime(syscall.RUSAGE_SELF), rig.CPUTime(syscall.RUSAGE_CHILDREN)
				s, err := create(f.unit, f.policy, false)
				must(b, err)
				_, err = s.Seal(context.Background(), func(string) bool { return false }, nil)
				must(b, err)
				ours += rig.CPUTime(syscall.RUSAGE_SELF) - start
				must(b, Dir(f.unit.Dir).Remove())
				f.shell(`find . -printf '%p %m %s %i %C@\n' >/dev/null`)
				find += rig.CPUTime(syscall.RUSAGE_CHILDREN) - startFind
			}
			b.ReportMetric(float64(ours)/float64(find), "x-find")
		})
	}
}
