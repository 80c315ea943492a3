package enforce

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Op is what a call does to a name.
type Op uint8

// The operations.
const (
	Open    Op = iota // for writing, or to create or truncate
	Read              // open for reading only
	Make              // mkdir, mknod or bind
	Symlink           // Target is the link's text
	Link              // From gets the further name Entry
	Remove
	Rename // From takes the name Entry
	Alter  // mode, owner, times or attributes
)

// Entry is a name in a directory of the unit.
type Entry struct {
	// Dir is an open handle of the directory, or -1 for a file that was reached by a descriptor.
	Dir  int
	Name string
	// File is an open handle of what the call acts on, or -1 if it acts on the name.
	File int
	// Type is that of what is there, such as unix.DT_DIR, or zero for nothing. Perform
	// fills it in, with the path as the unit sees it and as the host does.
	Type       uint8
	Path, Host string

	info       safefs.Info
	parent, at mounts.Place
	bind       mounts.Bind
	// plain says that no rule names the entry, and that it means nothing to git.
	plain bool
}

// Change is a call that waits to be made for the unit.
type Change struct {
	Op Op
	Entry
	From *Entry
	// Flags are those of open, unlinkat or renameat2. Perform may add RENAME_NOREPLACE.
	Flags int
	// Mode includes the file's type for Make.
	Mode    uint32
	Target  string
	Syscall string
	Caller  Caller
	// GitDir is the host's path of the git directory that holds the entry, if any does.
	GitDir string

	// adopts is the path that is a repository of the unit's own once the change is made.
	adopts string
}

// Caller is the thread of the unit that asks. The unit can fake all of this but the PID.
type Caller interface {
	// PID is the thread's id on the host.
	PID() int
	Process() *audit.Process
	Umask() uint32
}

// Do makes a change as the unit asked for it. For Open and Read it returns a descriptor, and else -1.
type Do func(*Change) (fd int, err error)

// Git lets git in the unit do what the plan alone would refuse. Its methods are
// called with the unit's rights, concurrently, while the caller waits.
type Git interface {
	// Around wraps every permitted change inside a git directory. It calls do at most once.
	Around(c Change, do func() error) error
	// Follow is offered each change that is about to be refused. If it takes one,
	// the result is the caller's, with file as the descriptor that an Open gets.
	// If it does not, an error is recorded as the reason.
	Follow(c Change, r mounts.Refusal) (file *os.File, taken bool, err error)
}

// ErrAgain says that the names have changed, and that the call must be looked up afresh.
var ErrAgain = errors.New("look the call up again")

func (c *Change) entries() []*Entry {
	if c.From != nil {
		return []*Entry{c.From, &c.Entry}
	}
	return []*Entry{&c.Entry}
}

func (c *Change) makesDir() bool { return c.Op == Make && c.Mode&unix.S_IFMT == unix.S_IFDIR }

// creates says whether the call puts something new at the entry's name.
func (c *Change) creates() bool {
	return c.Op == Make || c.Op == Symlink || c.Op == Link || c.Op == Rename || c.Op == Open && c.File < 0
}

// look finds out what is at the entry, unless that is known.
func (e *Entry) look() (err error) {
	switch {
	case e.Type != 0:
	case e.File >= 0:
		e.info, err = safefs.StatEntry(e.File, "")
	default:
		if e.info, err = safefs.StatEntry(e.Dir, e.Name); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENAMETOOLONG) {
			err = nil
		}
	}
	e.Type = e.info.Type
	return err
}

// locate finds the entry's path. It is "" for a file that is in no directory of the unit.
func (ns *namespace) locate(e *Entry) (dir string, err error) {
	if e.Dir >= 0 {
		if dir, err = ns.pathOfDir(e.Dir); err == nil {
			e.Path = safefs.Join(dir, e.Name)
		}
		return dir, err
	}
	if err := e.look(); err != nil {
		return "", err
	}
	if e.Type == unix.DT_DIR {
		e.Path, err = ns.pathOfDir(e.File)
	} else {
		e.Path, err = safefs.PathOf(e.File)
	}
	if errors.Is(err, unix.ENOENT) || err == nil && (!filepath.IsAbs(e.Path) || e.Path == "/") {
		e.Path = ""
		return "", nil
	}
	// A file that has lost its name is judged by the name that it had.
	if name, cut := strings.CutSuffix(e.Path, " (deleted)"); cut {
		if there, _ := ns.stat(e.Path); there.ID != e.info.ID {
			e.Path = name
		}
	}
	e.Name = filepath.Base(e.Path)
	return filepath.Dir(e.Path), err
}

// pathOfDir asks the kernel where a directory is, as the unit sees it.
func (ns *namespace) pathOfDir(fd int) (string, error) {
	path, err := safefs.PathOf(fd)
	if errors.Is(err, unix.ENAMETOOLONG) {
		return ns.climb(fd)
	}
	if path == "/" {
		// That is also the answer for a directory that the host has moved out of the unit's sight.
		here, _ := safefs.StatEntry(fd, "")
		if root, _ := safefs.StatEntry(ns.root, ""); here != root {
			return "", unix.ENOENT
		}
	}
	return path, err
}

// climb names a directory that is nested too deeply for the kernel to name it.
func (ns *namespace) climb(fd int) (string, error) {
	self, err := safefs.StatEntry(fd, "")
	if err != nil {
		return "", err
	}
	parent, err := safefs.Open(fd, "..", unix.O_DIRECTORY)
	if err != nil {
		return "", err
	}
	defer unix.Close(parent)
	entries, err := safefs.ReadDir(parent)
	for _, entry := range entries {
		if entry.Ino == self.Inode {
			dir, err := ns.pathOfDir(parent)
			return safefs.Join(dir, entry.Name), err
		}
	}
	return "", cmp.Or(err, error(unix.ENOENT))
}
