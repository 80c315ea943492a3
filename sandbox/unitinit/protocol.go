// Package unitinit is process 1 of a unit. It loads the seccomp filter, starts
// and reaps commands, and exits, taking the unit with it, when its channel to
// the supervisor closes. Any program that imports it can serve as the init.
package unitinit

import "syscall"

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
	// Socket asks for a TCP socket of this family in the unit's network.
	Socket int
}

// Setup comes first. Its reply carries the filter's notification descriptor.
type Setup struct {
	Filter []byte // classic BPF
	Files  []File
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
	// Main marks the command whose end is the unit's end.
	Main bool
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
	Exited bool
	// Status is as a shell gives it, also for a command that could not start.
	Status int
}
