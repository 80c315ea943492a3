// Package unitinit is process 1 of a unit. It loads the seccomp filter, starts
// and reaps commands, and exits, taking the unit with it, when its channel to
// the supervisor closes. Any program that imports it can serve as the init.
package unitinit

import (
	"syscall"
	"time"

	"agent-supervisor/internal/inherit"
)

// Where the init and its channel appear inside a unit.
const (
	Path        = "/run/supervisor/init"
	ChannelPath = "/run/supervisor/channel"
)

// IDsVariable holds "UID GID" for a rootless unit; see identity.c.
const IDsVariable = "SUPERVISOR_INIT_IDS"

// Request is one order to the init, with one of its pointers set. Each gets a
// Reply with the same ID.
type Request struct {
	ID     uint64
	Setup  *Setup
	Spawn  *Spawn
	Signal *Signal
	Socket *Socket
	Bind   *Bind
	// Open asks for a file of /proc whose content depends on who opens it.
	Open string
}

// Socket asks for a socket in the unit's network.
type Socket struct{ Family, Type, Protocol int }

// Bind gives a Unix socket the very address that the unit asked for. It carries
// the socket, and the directory from which a relative address starts.
type Bind struct {
	Address string
	Umask   int
}

// Setup comes first. Its reply carries the filter's notification descriptor.
type Setup struct {
	Filter []byte // classic BPF
	Files  []File
	// Confine has Landlock keep commands from changing anything outside Free, and from the host's sockets outside Sockets.
	Confine bool
	Free    []string
	Sockets []string
}

// File is written before any command starts.
type File struct {
	Path    string
	Content []byte
	// Optional gives way to a file that is there already.
	Optional bool
}

// Spawn starts a command. It carries a file for each of stdin, stdout and
// stderr that is not on the terminal; its reply carries the terminal's master.
type Spawn struct {
	Argv     []string
	Env      []string
	Dir      string
	Terminal [3]bool
	Size     Size
	// Traits are those of whoever asked for the command.
	Traits inherit.Traits
	// Main marks the command whose end is the unit's end.
	Main bool
	// Lifetime, if set, ends the unit even if its supervisor has been stopped.
	Lifetime time.Duration
}

// Size is a terminal's size, laid out as the kernel's winsize.
type Size struct{ Rows, Columns, Width, Height uint16 }

// Signal goes to the process group of the command that a Spawn started.
type Signal struct {
	Spawn  uint64
	Number syscall.Signal
}

// Reply answers a Request. A Spawn that worked gets a second, with Exited set.
type Reply struct {
	ID     uint64
	Error  string
	Errno  syscall.Errno
	Exited bool
	// Status is as a shell gives it, also for a command that could not start.
	Status int
}
