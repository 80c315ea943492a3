// Package keeper is the supervisor's side of containerd. One keeper process
// serves all of a user's runs that it suits: it starts a private containerd unless one was
// named, keeps a blank task ready for the next run, and deletes each task when
// its supervisor lets go of it, in whatever way. It exits when idle.
package keeper

import (
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/rootfs"
)

// request is one order to the keeper, with one field set. A connection has at
// most one unit, which is deleted when the connection closes.
type request struct {
	Lease string // the unit's ID
	// Needs may go with Lease, which a keeper that does not suit them turns down.
	Needs   *needs
	Create  *Order
	Arm     []guard.Mount
	Attach  *guard.Addition
	Release []string
	Ping    bool
	Status  bool
	Stop    *stop
}

type stop struct{ Force bool }

// reply to a Create carries the init's channel.
type reply struct {
	Error    string
	Unsuited bool
	Task     string // its ID
	PID      int    // of the task's init
	Status   Status
}

// Order asks for a blank task, and says what to give it.
type Order struct {
	Container Container
	// Poolable says that the container holds nothing that is one unit's own.
	Poolable bool
	// Service has the next spare wait for this task's end. A unit may have many, and they are busiest as they start.
	Service  bool
	Contents rootfs.Contents
	// Discard, if set, is a directory to delete after the task.
	Discard string
}

// Container describes a blank task, with either the host's programs or an image.
type Container struct {
	Runtime string
	// Spec is an OCI runtime spec as JSON, less the root, the channel and the cgroup's path.
	Spec     []byte
	Rootless bool
	Host     *Host
	Image    *Layers
}

// Host is a root that holds little but mounts.
type Host struct {
	Seed rootfs.Seed
	// Settings is the copy of /etc. Edition tells it from an earlier copy at the same path.
	Settings string
	Edition  int64
}

// Layers are the directories of an overlay.
type Layers struct{ Lower, Upper, Work string }

// Status describes a running keeper.
type Status struct {
	PID, ContainerdPID int
	Address            string
	Private            bool
	Version, Dir       string
	Units, Spares      []string
}

// Namespace is the containerd namespace of all units.
const Namespace = "agent-supervisor"

// The files of a keeper's directory.
const (
	keeperSocket     = "keeper.sock"
	containerdSocket = "containerd.sock"
	logFile          = "log"
	pidFile          = "pid"
	database         = "root/io.containerd.metadata.v1.bolt/meta.db"
	unitsDir         = "units"
)
