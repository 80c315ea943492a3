// Package keeper is the supervisor's side of containerd. One keeper process
// serves all of a user's runs: it starts a private containerd unless one was
// named, creates and starts tasks, and deletes each when its supervisor lets
// go of it, in whatever way. It exits when idle.
package keeper

import (
	"github.com/containerd/containerd/v2/core/mount"

	"agent-supervisor/mounts/enforce"
)

// request is one order to the keeper, with one field set. A connection has at
// most one unit, which is deleted when the connection closes.
type request struct {
	Lease  string // the unit's ID
	Create *Container
	Arm    []enforce.Mount
	Attach *enforce.Addition
	Start  bool
	Status bool
	Stop   *stop
}

type stop struct{ Force bool }

type reply struct {
	Error  string
	PID    int // of the task's init
	Status Status
}

// Container is what containerd needs to create a unit's task.
type Container struct {
	Runtime string
	Spec    []byte // an OCI runtime spec, as JSON
	Rootfs  []mount.Mount
}

// Status describes a running keeper.
type Status struct {
	PID, ContainerdPID int
	Address            string
	Private            bool
	Version, Dir       string
	Units              []string
}

// Namespace is the containerd namespace of all units.
const Namespace = "agent-supervisor"

// The files of a keeper's directory.
const (
	keeperSocket     = "keeper.sock"
	containerdSocket = "containerd.sock"
	logFile          = "log"
	unitsDir         = "units"
)
