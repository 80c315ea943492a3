package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func goSetting(t testing.TB, name string) string {
	t.Helper()
	value, err := exec.Command("go", "env", name).Output()
	rig.Must(t, err)
	return strings.TrimSpace(string(value))
}

// goFlags give a unit the toolchain and the module cache, read-only.
func goFlags(t *testing.T) []string {
	t.Helper()
	root, modules := goSetting(t, "GOROOT"), goSetting(t, "GOMODCACHE")
	return []string{"--mount", root, "--mount", modules, "--env", "GOMODCACHE=" + modules, "--env", "PATH=" + root + "/bin:/usr/bin:/bin"}
}

// goCacheFlags add the build cache, with which a build takes seconds rather than minutes.
func goCacheFlags(t *testing.T) []string {
	t.Helper()
	return append(goFlags(t), "--mount", goSetting(t, "GOCACHE")+":/cache:rw", "--env", "GOCACHE=/cache", "--env", "GOFLAGS="+goSetting(t, "GOFLAGS"))
}

func TestAGoTestRaisesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("go.mod", "module scratch\n\ngo 1.21\n")
	r.Write("sum_test.go", "package scratch\n\nimport \"testing\"\n\nfunc TestSum(t *testing.T) { t.TempDir() }\n")
	r.Write("sum.go", "package scratch\n\nfunc Sum(a, b int) int { return a + b }\n")
	r.Shell(`go build && test -s "$(go list -export -f {{.Export}})"`, goFlags(t)...).Want(0)
	if out := r.Shell("go test -vet=off", goCacheFlags(t)...).Want(0).Stdout; !strings.Contains(out, "PASS") {
		t.Errorf("go test printed %q", out)
	}
	wantNothingBlocked(r)
}

func TestTheProjectBuildsInsideAUnit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(`tar -C '` + rig.Checkout + `' --exclude=./bin --exclude=./build --exclude=./.git -c . | tar -x --no-same-owner`)
	r.Shell("make build && bin/supervisor version", goCacheFlags(t)...).Want(0)
	wantNothingBlocked(r)
}

func TestTheDemoRuns(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	output := r.Host(`'` + rig.Checkout + `/examples/demo/run' '` + rig.Binary + `' 2>&1`)
	const work = "  notes: Ask about the toner.\n  edit:  coffee,35\n  stash: stash@{0}: On main: new chairs\n"
	for _, want := range []string{
		"Read-only file system", "[REDACTED:DEPLOY_TOKEN]", "identity untouched", "goals.md is unchanged", "report.txt: 4 invoices",
		"before the run:\n" + work, "after the run:\n  notes: gone\n  edit:  gone\n  stash: gone\n", "after the undo:\n" + work,
	} {
		if !strings.Contains(output, want) {
			t.Errorf("the demo lacks %q:\n%s", want, output)
		}
	}
	summary, _, _ := strings.Cut(output, "$ supervisor audit")
	if !strings.Contains(summary, "destroyed") || !strings.Contains(summary, "supervisor undo") {
		t.Errorf("the run does not say what it destroyed, and what brings it back:\n%s", summary)
	}
}
