// Package sandbox runs commands in a box: a task with the planned mounts, an
// init of ours as its process 1, a seccomp filter, and a broker or a witness.
//
// Create has a Launcher make the task, and wraps it in a Box. The box is guarded
// while nothing runs in it, started, finished, checked and closed.
//
// The program that imports this package also serves as the init, and as the
// keeper: the process that looks after containerd between runs. It must call Init.
package sandbox

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/pending"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/inherit"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/nest"
	"agent-supervisor/sandbox/internal/seccomp"
	"agent-supervisor/sandbox/internal/unitinit"
)

// Init must come first in main. This package starts the program again as the keeper, to build a nested task, or
// to clear up after a crash, and in such a process Init never returns. The unit's init takes over before main.
func Init() {
	switch {
	case keeper.Wanted():
		os.Exit(keeper.Main())
	case nest.Wanted():
		os.Exit(nest.Main())
	case pending.Wanted():
		os.Exit(pending.Main())
	}
	inherit.Own() // Units get the traits that the program has now, whatever it then does to its own.
	initialised.Store(true)
}

// initialised says that this program can be started again in those roles.
var initialised atomic.Bool

var errNoInit = errors.New("this program has not called sandbox.Init; call it first thing in main, or in TestMain")

// Config describes a box.
type Config struct {
	// ID names the unit. Dir is an existing directory for its files, inside StateDir.
	ID, Dir, StateDir string
	// Policy gives the network, the limits, the devices and the changes to the filter.
	Policy *policy.Policy
	// Caller's git settings say how the workspace's remotes are reached.
	Caller policy.Caller
	// Layout gives the binds, and says whether there is a broker.
	Layout *mounts.Layout
	// Rootfs is an unpacked image. If it is empty, the root holds little but the binds.
	Rootfs string
	// Overlays has the mount options of each staged bind, by its source.
	Overlays map[string][]string
	// Links are symbolic links to make outside the binds.
	Links map[string]string
	// Hosts are more names for its /etc/hosts.
	Hosts map[string]netip.Addr
	// Service marks a box that serves a unit, and can change no repository. It sees itself as an
	// ordinary user even if the caller is root, with the same rights.
	Service bool
	// Discard, if set, is a directory to delete with the task, even if this process is killed.
	Discard  string
	Observer Observer
}

// Observer is told what a unit does. Its methods must be safe for concurrent use.
type Observer interface {
	Record(audit.Event)
	// Did is told of each command and each change to the host's files, under a broker.
	Did(audit.Activity)
	// Failed says that the unit can no longer be watched, and Lost that it is no
	// longer protected. Either way it must be killed.
	Failed(error)
	Lost(error)
}

// Launcher makes tasks.
type Launcher interface {
	// Check refuses a policy that the launcher cannot enforce.
	Check(*policy.Policy) error
	// Private lists the host paths that would give a unit control of the launcher.
	Private() []string
	// launch returns a task with the binds in place, in which only the init runs.
	launch(context.Context, Config) (task, error)
}

// task has this program as its first process.
type task interface {
	guard.Task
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
