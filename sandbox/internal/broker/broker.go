// Package broker makes a unit's changes to files on its behalf.
//
// Landlock takes from the unit the right to change anything outside its scratch
// directories, and the seccomp filter hands each such call to the broker. It
// reads the path once, follows it to a handle as the unit would, has the name
// judged, and makes the call on that handle with no more rights than the unit has.
//
// The adversary is a unit that changes its memory, links and directories while
// a call waits. A call is only ever left to the kernel if Landlock bounds what
// it can do, whatever its path says by then.
package broker

import (
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/internal/unitinit"
)

// Judge decides on changes, as an enforce.Enforcer does.
type Judge interface {
	Perform(*enforce.Change, enforce.Do) (fd int, err error)
	Plan() *mounts.Plan
}

// Init is the unit's init, which can do what only works from inside the unit.
type Init interface {
	Bind(socket, dir int, address string, umask uint32) error
	Open(path string) (*os.File, error)
}

// Scope says which calls come to the broker. With neither field set, those are
// just the few that a filter cannot judge by itself.
type Scope struct {
	// Changes says that Landlock confines the unit, and that the broker makes its changes.
	Changes bool
	// Reads says that it also opens files for reading, since some are hidden.
	Reads bool
}

// Broker serves one unit.
type Broker struct {
	Scope
	judge    Judge
	recorder Recorder
	init     Init
	initPID  int
	user     caller.User
	// programs is the unit's /usr if that is read-only and hides nothing, and else -1.
	programs int
	root     int
	// proc is the id of the unit's /proc mount, and procDevice that of its file system.
	proc       int
	procDevice uint64
	free       map[int]bool // the ids of the mounts in which Landlock lets the unit do as it likes
	// truncation says that Landlock can refuse it, as it can from Linux 6.2.
	truncation bool
	umasks     umasks
	blocked    atomic.Int32
}

// New prepares to serve the unit whose init has this process id. Free lists the
// paths that Landlock leaves to the unit.
func New(scope Scope, judge Judge, recorder Recorder, init Init, initPID int, free []string) (*Broker, error) {
	b := &Broker{Scope: scope, judge: judge, recorder: recorder, init: init, initPID: initPID, free: map[int]bool{}, truncation: unitinit.Landlock() >= 3}
	var err error
	if b.user, err = caller.Current(); err != nil {
		return nil, err
	}
	err = caller.Privileged(func() (err error) {
		b.root, err = unix.Open(fmt.Sprintf("/proc/%d/root", initPID), unix.O_PATH|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("look into the unit: %w", err)
	}
	b.programs = b.openPrograms()
	proc, err := safefs.Stat(b.root, "proc")
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("look into the unit: %w", err)
	}
	b.proc, b.procDevice = proc.MountID, proc.Device
	for _, path := range free {
		if info, err := safefs.Stat(b.root, "."+path); err == nil && info.MountRoot {
			b.free[info.MountID] = true
		}
	}
	return b, nil
}

// Close lets go of the unit's mounts.
func (b *Broker) Close() {
	unix.Close(b.root)
	unix.Close(b.programs)
}

func (b *Broker) openPrograms() int {
	if !b.Reads || b.judge.Plan().At("/usr").Live() {
		return -1
	}
	fd, _ := safefs.Open(b.root, "usr", unix.O_PATH|unix.O_DIRECTORY) // An image need have none.
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil || fs.Flags&unix.ST_RDONLY == 0 {
		unix.Close(fd)
		return -1
	}
	return fd
}

// Work calls serve with a worker, on a thread that has the unit's rights.
func (b *Broker) Work(serve func(*Worker)) error {
	return caller.Privileged(func() error {
		if err := b.becomeUnit(); err != nil {
			return fmt.Errorf("take on the unit's rights: %w", err)
		}
		serve(&Worker{Broker: b, umask: unsetUmask})
		return nil
	})
}

// becomeUnit changes this thread alone. It keeps one capability if it has it:
// that to read the memory of a process which has closed itself to debuggers.
func (b *Broker) becomeUnit() error {
	// The thread gets a umask of its own.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	type call struct{ number, a, b, c uintptr }
	uid, gid := uintptr(b.user.UID), uintptr(b.user.GID)
	var calls []call
	if b.user.Sudo {
		calls = []call{{unix.SYS_SETRESGID, gid, gid, 0}, {unix.SYS_SETRESUID, uid, uid, 0}}
	} else if b.user.Root {
		calls = []call{{number: unix.SYS_SETGROUPS}}
	}
	for _, c := range calls {
		if _, _, errno := unix.RawSyscall(c.number, c.a, c.b, c.c); errno != 0 {
			return errno
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var has [2]unix.CapUserData
	if err := unix.Capget(&header, &has[0]); err != nil {
		return err
	}
	tracing := has[0].Permitted & (1 << unix.CAP_SYS_PTRACE)
	return unix.Capset(&header, &(&[2]unix.CapUserData{{Effective: tracing, Permitted: tracing}})[0])
}
