package e2e

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/internal/rig"
)

var callSeeds = flag.Int("call-seeds", 40, "how many random sequences of file calls to compare")

// asTheUnit runs a script on the host with a unit's rights, which for root are none of root's powers.
func asTheUnit(r *rig.Rig, script string) rig.Result {
	if r.User != nil {
		return r.Finish(r.Program("sh", "-c", script))
	}
	return r.Finish(r.Program("setpriv", "--bounding-set=-all", "--inh-caps=-all", "--clear-groups", "sh", "-c", script))
}

func TestRandomFileCallsDoWhatTheyDoOnTheHost(t *testing.T) {
	rootedAndRootless(t, "touch key", func(t *testing.T, r *rig.Rig) {
		program, err := os.ReadFile("testdata/random_calls.py")
		rig.Must(t, err)
		r.Write("calls.py", string(program))
		script := fmt.Sprint("/usr/bin/python3 calls.py 0 ", *callSeeds)
		host := asTheUnit(r, script).Want(0).Stdout
		if worked := strings.Count(host, " ok "); worked < *callSeeds*40 {
			t.Fatalf("only %d calls work on the host", worked)
		}
		// With a hidden file, reading goes through the broker too.
		for _, flags := range [][]string{nil, {"--hide", "key"}} {
			unit := strings.Split(r.Shell(script, flags...).Want(0, "nothing blocked").Stdout, "\n\n")
			for seed, calls := range strings.Split(host, "\n\n") {
				got, want := strings.Split(unit[seed]+"\n", "\n"), strings.Split(calls+"\n", "\n")
				for i := range want {
					if got[i] != want[i] {
						t.Errorf("with %q, seed %d: got %q, want %q", flags, seed, got[i], want[i])
						break
					}
				}
			}
		}
	})
}

// failures lists the tests that a suite's output names as failed.
func failures(output string, line *regexp.Regexp) []string {
	var names []string
	for _, match := range line.FindAllStringSubmatch(output, -1) {
		names = append(names, match[1])
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// wantSameSuite runs a suite in a unit. Only the tests that the manual names may fail in the unit alone.
func wantSameSuite(r *rig.Rig, script string, failed, passed *regexp.Regexp, atLeast int) {
	r.T.Helper()
	manual, err := os.ReadFile(rig.Checkout + "/docs/reference/guarantees.md")
	rig.Must(r.T, err)
	script = "export TMPDIR=$(mktemp -dp $PWD); { " + script + "; } 2>&1; true"
	unit := r.Shell(script).Want(0).Stdout
	// The host's run can only excuse a failure, so it waits for one.
	onHost := sync.OnceValue(func() []string { return failures(asTheUnit(r, script).Stdout, failed) })
	if n := len(passed.FindAllString(unit, -1)); n < atLeast {
		r.T.Fatalf("only %d tests pass:\n%s", n, unit)
	}
	for _, name := range failures(unit, failed) {
		if !strings.Contains(string(manual), "`"+name+"`") && !slices.Contains(onHost(), name) {
			at := strings.LastIndex(unit, name)
			r.T.Errorf("%s fails only in a unit:\n%s", name, unit[max(at-600, 0):min(at+900, len(unit))])
		}
	}
}

func TestPythonsOwnFileTestsPass(t *testing.T) {
	rootedAndRootless(t, "true", func(_ *testing.T, r *rig.Rig) {
		wantSameSuite(r, "/usr/bin/python3 -m test -v --tempdir $TMPDIR test_os test_shutil test_tempfile",
			regexp.MustCompile(`(?m)^(?:FAIL|ERROR): (\w+)`), regexp.MustCompile(`(?m)\.\.\. ok$`), 400)
	})
}

func TestGosOwnFileTestsPass(t *testing.T) {
	dir := t.TempDir()
	asDeveloper(t, dir, `cp -r "$(go env GOROOT)/src/os" suite; chmod -R u+w suite; go test -c -vet=off -o suite/os.test os`)
	rootedAndRootless(t, "true", func(_ *testing.T, r *rig.Rig) {
		rig.Must(r.T, os.CopyFS(r.Workspace+"/src/os", os.DirFS(dir+"/suite")))
		if r.User != nil {
			r.Own()
		}
		wantSameSuite(r, "cd src/os; ./os.test -test.v -test.short", regexp.MustCompile(`(?m)^--- FAIL: (\w+)`), regexp.MustCompile(`(?m)^--- PASS`), 200)
	})
}
