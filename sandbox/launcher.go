// Package sandbox runs commands in a box: a task with the planned mounts, an
// init of ours as its process 1, a seccomp filter, and a broker or a witness.
//
// A Launcher makes the task, and Create wraps it in a Box. The box is guarded
// with package enforce while nothing runs in it, and is then started.
//
// The program that imports this package also serves as the init, and as the
// keeper: the process that looks after containerd between runs.
package sandbox

import (
	"context"
	"errors"
	"os"

	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/seccomp"
	"agent-supervisor/sandbox/internal/unitinit"
)

// Init runs the keeper, if this process was started to be one, and otherwise
// returns. Without a call, the keeper takes over before main. The unit's init
// always does, so that nothing of the importing program runs inside a unit.
func Init() { keeper.Main() }

// Config describes a box.
type Config struct {
	// ID names the unit. Dir is an existing directory for its files, inside StateDir.
	ID, Dir, StateDir string
	// Policy gives the network, the limits, the devices and the changes to the filter.
	Policy *policy.Policy
	// Rootfs is an unpacked image. If it is empty, the root holds little but the binds.
	Rootfs string
	Binds  []mounts.Bind
	// Overlays has the mount options of each staged bind, by its source.
	Overlays map[string][]string
	// Links are symbolic links to make outside the binds.
	Links map[string]string
	// Broker has each change judged by its name, and Reads each opening of a file too.
	Broker, Reads bool
}

// Launcher makes tasks.
type Launcher interface {
	// Check refuses a policy that the launcher cannot enforce.
	Check(*policy.Policy) error
	// Private lists the host paths that would give a unit control of the launcher.
	Private() []string
	// Launch returns a task with the binds in place, in which only the init runs.
	Launch(context.Context, Config) (Task, error)
}

// Task is a task whose first process is this program.
type Task interface {
	enforce.Task
	// ID is the runtime's name for the task, if it has one.
	ID() string
	// Channel is the connection that the init has made. Close closes it.
	Channel() *os.File
	// Lost is closed if the task's mounts can no longer be armed.
	Lost() <-chan struct{}
	// OutOfMemory says whether the kernel has killed a process of the task for memory.
	OutOfMemory() bool
	// Close has the task killed and deleted.
	Close()
}

// HostMounts lists the mounts that show the host's programs to a box with no image.
func HostMounts() []policy.Mount {
	var all []policy.Mount
	for _, dir := range hostDirs() {
		all = append(all, policy.Mount{Source: dir, Target: dir})
	}
	return all
}

func hostDirs() []string {
	dirs, _ := hostimage.Layout()
	return dirs
}

// CheckFilter says what is wrong with a workload's changes to the seccomp filter, if anything.
func CheckFilter(p policy.Seccomp) error {
	_, err := seccomp.NewTable(p, false)
	return err
}

// CheckBroker says why this kernel cannot have a broker, if it cannot.
func CheckBroker() error {
	switch unitinit.Landlock() {
	case 0:
		return errors.New("this kernel has no Landlock, or it is turned off")
	case 1:
		return errors.New("the broker needs Linux 5.19 or later")
	}
	return nil
}
