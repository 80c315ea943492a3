// Package nest runs the part of an OCI spec that a unit uses, for a supervisor
// that is in a container itself and has no runtime to call. The task stays in
// the supervisor's cgroup, and in a namespace of processes below its own.
package nest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"

	"agent-supervisor/internal/caller"
)

// builderName is the name under which this program builds a task from the inside.
const builderName = "supervisor-nest"

// Order is what to build.
type Order struct {
	Spec *specs.Spec
	// Overlay has the mount options of the root.
	Overlay string
}

// Task is a built task.
type Task struct{ builder *exec.Cmd }

// Create returns once the task has its mounts, has given up its rights, and goes on to run the spec's process.
func Create(order Order) (*Task, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	t := &Task{builder: exec.Command(program)}
	t.builder.Args, t.builder.Env, t.builder.Dir = []string{builderName}, []string{}, "/"
	t.builder.SysProcAttr = &syscall.SysProcAttr{
		Setsid: true, Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
	}
	answers, err := t.builder.StdoutPipe()
	if err != nil {
		return nil, err
	}
	orders, err := t.builder.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := caller.Privileged(t.builder.Start); err != nil {
		return nil, fmt.Errorf("make the unit's namespaces: %w", err)
	}
	var failure string
	if err = json.NewEncoder(orders).Encode(order); err == nil {
		err = json.NewDecoder(answers).Decode(&failure)
	}
	if err == nil && failure != "" {
		err = errors.New(failure)
	}
	if err != nil {
		t.Close()
		return nil, fmt.Errorf("build the unit: %w", err)
	}
	return t, nil
}

// PID is the id of the task's first process.
func (t *Task) PID() int { return t.builder.Process.Pid }

// Close kills the task, and waits for it.
func (t *Task) Close() {
	_ = caller.Privileged(t.builder.Process.Kill) // It may be dead already.
	_ = t.builder.Wait()                          // The status is the box's to tell.
}

// Wanted says whether this process was started to build a task.
func Wanted() bool { return len(os.Args) > 0 && os.Args[0] == builderName && os.Getpid() == 1 }

// Only an init function can keep main on the first thread. An exec from any other ends
// that thread, which the supervisor's pidfd may take for the end of the task.
func init() {
	if Wanted() {
		runtime.LockOSThread()
	}
}

// Main builds the task, and becomes its first process. It returns only after a failure, with the exit status.
func Main() int {
	_ = serve() // The supervisor has been told, or is gone.
	return 125
}
