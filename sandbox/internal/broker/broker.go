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
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/draft"
	"agent-supervisor/internal/git/follow"
	"agent-supervisor/internal/git/pending"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/view"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
	"agent-supervisor/sandbox/internal/commits"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/journal"
	"agent-supervisor/sandbox/internal/judge"
	"agent-supervisor/sandbox/internal/lineage"
	"agent-supervisor/sandbox/internal/unitinit"
)

// Init is the unit's init, which can do what only works from inside the unit.
type Init interface {
	Bind(socket, dir int, address string, umask uint32) error
	Open(path string) (*os.File, error)
}

// Scope says which calls the broker makes. With neither field set, those are just the
// few that a filter cannot judge by itself, and it is a witness of the other changes.
type Scope struct {
	// Changes says that Landlock confines the unit, and that the broker makes its changes.
	Changes bool
	// Reads says that it also opens files for reading, since some are hidden.
	Reads bool
	// Lists says that it opens directories too, since one may be hidden.
	Lists bool
}

// Observer is told what the unit was refused, and what it did.
type Observer interface {
	Record(audit.Event)
	Did(audit.Activity)
}

// Options describe the unit to serve.
type Options struct {
	Scope
	// Root is an open handle of the unit's root directory.
	Root    int
	Init    Init
	InitPID int
	// Free lists the paths that Landlock leaves to the unit.
	Free     []string
	StateDir string

	Guards   *guard.Guards
	Repos    *repos.Tracker
	Git      *follow.Watch
	Views    *view.Set
	Pending  *pending.Set
	Journal  *journal.Journal
	Lineage  *lineage.Tree
	Observer Observer
	// Keep is asked to make each call that changes the host's files.
	Keep fileop.Keeper
}

// Broker serves one unit.
type Broker struct {
	Options
	judge *judge.Judge
	files fileop.Files
	// lister is only asked about the mounts on which several names may reach one file.
	lister *spelling.Lister
	// names is held from the finding of a path until its change is made.
	names sync.RWMutex
	// pauses counts the times that Pause has let the files change under the calls that waited.
	pauses atomic.Uint64
	// renames counts the beginnings and ends of the unit's renames, and so is odd during one.
	renames atomic.Uint64
	drafts  draft.Queue
	user    caller.User
	// programs is the unit's /usr if that is read-only and hides nothing. Both are for reading.
	programs, workspace landmark
	// proc is the id of the unit's /proc mount, and procDevice that of its file system.
	proc       int
	procDevice uint64
	free       map[int]bool // the ids of the mounts in which Landlock lets the unit do as it likes
	// truncation says that Landlock can refuse it, as it can from Linux 6.2.
	truncation bool
	// opensRegular says that an open can be kept to regular files.
	opensRegular bool
	umasks       umasks
	// execs counts the programs that the unit has asked to run.
	execs   atomic.Uint64
	waiters waiters
	budget  budget
	closed  closedPrograms
	commits commits.Witness
}

// landmark is a directory of the unit that stays where it is.
type landmark struct {
	// fd is -1 if there is none.
	fd   int
	path string
	safefs.Info
}

func (b *Broker) openLandmark(path string) landmark {
	l := landmark{path: path}
	l.fd, _ = safefs.Open(b.Root, "."+path, unix.O_PATH|unix.O_DIRECTORY) // An image need have no /usr.
	l.Info, _ = safefs.StatEntry(l.fd, "")
	return l
}

func (l *landmark) isMountOf(file safefs.Info) bool { return l.MountRoot && l.MountID == file.MountID }

// New prepares to serve a unit that has not started yet.
func New(o Options) (_ *Broker, err error) {
	b := &Broker{Options: o, files: fileop.Root(o.Root), free: map[int]bool{}, truncation: unitinit.Landlock() >= 3}
	b.commits.Users = func() []string { return o.Guards.Plan().Repos() }
	b.lister = spelling.Below(o.Root)
	b.judge, b.drafts.Exclusive = judge.New(b.files, o.Repos, o.Git), &b.names
	if b.user, err = caller.Current(); err != nil {
		return nil, err
	}
	if err := CheckTracing(); err != nil && o.Changes {
		return nil, err
	}
	proc, err := safefs.Stat(b.Root, "proc")
	if err != nil {
		return nil, fmt.Errorf("look into the unit: %w", err)
	}
	limit, err := ownLimit()
	if err != nil {
		return nil, err
	}
	b.budget, b.waiters.all = newBudget(limit), map[*waiter]bool{}
	b.opensRegular = knowsOnlyRegular()
	b.programs, b.workspace = b.openPrograms(), b.openLandmark(b.Guards.Plan().Workspace())
	b.proc, b.procDevice = proc.MountID, proc.Device
	for _, path := range o.Free {
		if info, err := safefs.Stat(b.Root, "."+path); err == nil && info.MountRoot {
			b.free[info.MountID] = true
		}
	}
	return b, nil
}

// Close is for when the unit is dead. It returns once all its drafts have been judged.
func (b *Broker) Close() {
	b.drafts.Wait()
	b.mendConfigs()
	unix.Close(b.programs.fd)
	unix.Close(b.workspace.fd)
}

// Pause calls f while the unit's changes wait. Those are then looked up afresh.
func (b *Broker) Pause(f func()) {
	b.drafts.Settle()
	b.names.Lock()
	defer b.names.Unlock()
	defer b.pauses.Add(1)
	b.judge.DoubtSurveys()
	f()
}

func (b *Broker) openPrograms() landmark {
	if !b.Reads || b.Guards.Plan().At("/usr").Live() {
		return landmark{fd: -1}
	}
	programs := b.openLandmark("/usr")
	var fs unix.Statfs_t
	if unix.Fstatfs(programs.fd, &fs) != nil || fs.Flags&unix.ST_RDONLY == 0 {
		unix.Close(programs.fd)
		return landmark{fd: -1}
	}
	return programs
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
