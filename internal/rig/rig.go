// Package rig drives the built supervisor from tests, in scratch directories
// and with a daemon of each test's own.
package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/audit"
)

// patience only keeps a hang from stalling the suite; no test measures by it.
var patience = 4 * time.Minute

// Rig is one user's machine: a home, a workspace and a state directory.
type Rig struct {
	T         testing.TB
	Root      string // holds the other three
	Home      string
	Workspace string
	State     string
	// Env is all that the supervisor gets; nothing comes from the test's own.
	Env []string
	// User runs the commands, if not nil.
	User *syscall.Credential

	// network is where the commands run, if not nil.
	network *Network
}

// New makes a rig that is cleaned up with the test.
func New(t testing.TB) *Rig {
	t.Helper()
	root, err := os.MkdirTemp("", "rig")
	Must(t, err)
	Must(t, os.Chmod(root, 0o755))
	r := &Rig{T: t, Root: root, Home: root + "/home", Workspace: root + "/work", State: root + "/state"}
	r.Env = Environment(r.Home, r.State)
	Must(t, errors.Join(os.Mkdir(r.Home, 0o755), os.Mkdir(r.Workspace, 0o755)))
	t.Cleanup(func() {
		if result := r.Run("daemon", "stop", "--force"); result.Status != 0 {
			t.Logf("daemon stop: %s", result.Stderr)
		}
		Must(t, os.RemoveAll(root))
	})
	return r
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write creates a file in the workspace, with its directories.
func (r *Rig) Write(name, content string) {
	r.T.Helper()
	path := filepath.Join(r.Workspace, name)
	Must(r.T, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(r.T, os.WriteFile(path, []byte(content), 0o644))
}

// Read returns a file of the workspace.
func (r *Rig) Read(name string) string {
	r.T.Helper()
	content, err := os.ReadFile(filepath.Join(r.Workspace, name))
	Must(r.T, err)
	return string(content)
}

// Program prepares any program to run on the host, in the workspace.
func (r *Rig) Program(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = r.Workspace, r.Env, 10*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: r.User}
	return cmd
}

// Command prepares the supervisor with these arguments.
func (r *Rig) Command(args ...string) *exec.Cmd { return r.Program(Binary, args...) }

// Run runs the supervisor to its end.
func (r *Rig) Run(args ...string) Result {
	r.T.Helper()
	return r.Finish(r.Command(args...))
}

// Shell runs a script in a unit, after any flags of "run".
func (r *Rig) Shell(script string, flags ...string) Result {
	r.T.Helper()
	return r.Run(append(append([]string{"run"}, flags...), "--", "sh", "-c", script)...)
}

// Host runs a script on the host, which must succeed, and returns its output.
func (r *Rig) Host(script string) string {
	r.T.Helper()
	return r.Finish(r.Program("sh", "-ec", script)).Want(0).Stdout
}

// Launch starts a prepared command, in the rig's web if it has one.
func (r *Rig) Launch(cmd *exec.Cmd) error {
	if r.network == nil {
		return cmd.Start()
	}
	return r.network.Do(cmd.Start)
}

// Finish runs a prepared command to its end.
func (r *Rig) Finish(cmd *exec.Cmd) Result {
	r.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	Must(r.T, r.Launch(cmd))
	if err := cmd.Wait(); cmd.ProcessState == nil {
		r.T.Fatal(err)
	}
	return Result{t: r.T, args: cmd.Args, Status: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

// Events returns the events of one kind from all units, oldest first.
func (r *Rig) Events(kind audit.Kind) []audit.Event {
	r.T.Helper()
	return jsonLines[audit.Event](r.Run("audit", "--json", "--kind", string(kind)).Want(0))
}

// Eventually waits for something that another process is bringing about.
func (r *Rig) Eventually(what string, done func() bool) {
	r.T.Helper()
	if !comesAbout(done) {
		r.T.Fatalf("gave up waiting until %s", what)
	}
}

// Meanwhile waits as Eventually does, but in the background. The channel says whether it came about.
func Meanwhile(done func() bool) <-chan bool {
	result := make(chan bool, 1)
	go func() { result <- comesAbout(done) }()
	return result
}

func comesAbout(done func() bool) bool {
	for deadline := time.Now().Add(patience / 4); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Result is how a command ended.
type Result struct {
	t      testing.TB
	args   []string
	Status int
	Stdout string
	Stderr string
}

// Want ends the test unless the command had this status, and said each of
// these things on stderr.
func (r Result) Want(status int, stderr ...string) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("%q: status %d, want %d\nstdout: %s\nstderr: %s", r.args, r.Status, status, r.Stdout, r.Stderr)
	}
	for _, words := range stderr {
		if !strings.Contains(r.Stderr, words) {
			r.t.Fatalf("%q: stderr lacks %q:\n%s", r.args, words, r.Stderr)
		}
	}
	return r
}

// Prints ends the test unless stdout was exactly this.
func (r Result) Prints(stdout string) Result {
	r.t.Helper()
	if r.Stdout != stdout {
		r.t.Fatalf("%q: stdout %q, want %q\nstderr: %s", r.args, r.Stdout, stdout, r.Stderr)
	}
	return r
}

// jsonLines decodes each line of a command's stdout.
func jsonLines[T any](r Result) (values []T) {
	r.t.Helper()
	for line := range strings.Lines(r.Stdout) {
		var value T
		Must(r.t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}
