// Package e2e tests the built command against a real containerd.
package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"agent-supervisor/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// TestScripts runs testdata/*.txtar. $WORK is the current directory; the home
// and the state directory lie outside it.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			outside, err := os.MkdirTemp("", "script")
			if err != nil {
				return err
			}
			home := filepath.Join(outside, "home")
			vars := rig.Environment(home, filepath.Join(outside, "state"))
			for _, variable := range append(vars, "CHECKOUT="+rig.Checkout) {
				name, value, _ := strings.Cut(variable, "=")
				env.Setenv(name, value)
			}
			env.Defer(func() {
				stop := exec.Command(rig.Binary, "daemon", "stop", "--force")
				stop.Env = vars
				if output, err := stop.CombinedOutput(); err != nil {
					t.Logf("daemon stop: %s", output)
				}
				if err := os.RemoveAll(outside); err != nil {
					t.Error(err)
				}
			})
			return os.Mkdir(home, 0o755)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status},
	})
}

// status N PROGRAM ARGS... is exec, for a program that must exit with N.
func status(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exit, ok := err.(*exec.ExitError) //nolint:errorlint // Exec does not wrap
		if !ok {
			ts.Fatalf("%v", err)
		}
		got = exit.ExitCode()
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit status %d, want %s", got, args[0])
	}
}
