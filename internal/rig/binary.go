package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var (
	// Checkout is the root of the source tree. Main sets it.
	Checkout string
	// Binary is the supervisor under test, where every user can run it. Main sets it.
	Binary string
)

// Main builds the supervisor as "make build" does, and runs the tests. MAKEFLAGS
// passes on the settings of the make that runs the tests, RACE among them.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "rigbin")
	if err == nil {
		defer os.RemoveAll(dir)
		err = build(dir)
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

func build(dir string) error {
	// An emulated guest is too slow to build, and has no checkout.
	if Binary = os.Getenv("PREBUILT"); Binary != "" {
		patience *= 3
		return nil
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return err
	}
	Checkout, Binary = filepath.Dir(strings.TrimSpace(string(module))), filepath.Join(dir, "supervisor")
	if output, err := exec.Command("make", "-C", Checkout, "under-test", "DEST="+Binary).CombinedOutput(); err != nil {
		return fmt.Errorf("%w:\n%s", err, output)
	}
	return os.Chmod(dir, 0o755)
}

// Environment is a clean environment for commands under test.
func Environment(home, state string) []string {
	return []string{
		"PATH=" + filepath.Dir(Binary) + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME=" + home, "SUPERVISOR_STATE_DIR=" + state, "LANG=C.UTF-8",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
	}
}
