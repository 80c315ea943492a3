// Package fileop describes a call that a unit wants made on its files, and gives
// a read-only view of those files. The broker, the judge and git share these.
package fileop

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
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
	// Dir is an open handle of the directory, or -1 if there is none.
	Dir  int
	Name string
	// File is an open handle of what the call acts on, or -1 if it acts on the name.
	File int
	// Path is as the unit sees it. It is "" for a file that is in no directory of the unit.
	Path string
	// Host is the path on the host, if the unit shares the file with it. The judge fills it in.
	Host string
	// Info is what Look has found. Its Type is zero if nothing is there.
	safefs.Info
}

// At is the entry at a path of the unit, for one who holds no handle.
func At(path string) *Entry {
	return &Entry{Dir: -1, File: -1, Path: path, Name: filepath.Base(path)}
}

// Look finds out what is at the entry, unless that is known.
func (e *Entry) Look(files Files) (err error) {
	if e.Type != 0 {
		return nil
	}
	e.Info, err = files.Stat(e)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENAMETOOLONG) {
		return nil
	}
	return err
}

// Change is a call that waits to be made for the unit.
type Change struct {
	Op Op
	Entry
	From *Entry
	// Flags are those of open, unlinkat or renameat2.
	Flags int
	// Mode includes the file's type for Make.
	Mode    uint32
	Target  string
	Sets    Setting
	Syscall string
	Caller  Caller
	// GitDir is the host's path of the repository whose git directory it changes, once that is known.
	GitDir string
}

// Keeper calls do, which makes a change, once it has kept what that would destroy.
type Keeper func(c *Change, do func() error) error

// KeepNothing is the keeper of one who has no undo.
func KeepNothing(_ *Change, do func() error) error { return do() }

// Unkept is a keeper's error for a change that it has stopped. It names the cause, and the setting that would let the change pass.
type Unkept string

func (why Unkept) Error() string { return string(why) }

// Unwrap gives the unit its errno.
func (Unkept) Unwrap() error { return unix.ENOSPC }

// Caller is the thread of the unit that asks. The unit can fake all of this but the PID.
type Caller interface {
	// PID is the thread's id on the host.
	PID() int
	Argv() []string
	Umask() uint32
	// Process is for records, and is slow.
	Process() *audit.Process
}

// Entries lists the names in the change, the source first.
func (c *Change) Entries() []*Entry {
	if c.From != nil {
		return []*Entry{c.From, &c.Entry}
	}
	return []*Entry{&c.Entry}
}

// MakesDir says whether the call is a mkdir.
func (c *Change) MakesDir() bool { return c.Op == Make && c.Mode&unix.S_IFMT == unix.S_IFDIR }

// RemovesDir says whether the call is an rmdir.
func (c *Change) RemovesDir() bool { return c.Op == Remove && c.Flags&unix.AT_REMOVEDIR != 0 }

// Exchanges says whether the call swaps its two names.
func (c *Change) Exchanges() bool { return c.Op == Rename && c.Flags&unix.RENAME_EXCHANGE != 0 }

// Creates says whether the call puts something new at the entry's name.
func (c *Change) Creates() bool {
	return c.Op == Make || c.Op == Symlink || c.Op == Link || c.Op == Rename || c.Op == Open && c.File < 0
}

// Gone returns the entry whose name the call takes away, if there is one.
func (c *Change) Gone() *Entry {
	switch c.Op {
	case Remove:
		return &c.Entry
	case Rename:
		return c.From
	}
	return nil
}

// FailsAnyway returns the error that the kernel reports before it looks at a mount, or zero.
// Such a call is no attempt on anything. Pinned says that only a pin is in its way.
func (c *Change) FailsAnyway(files Files, pinned bool) unix.Errno {
	source := c.Entries()[0]
	switch {
	case source.Look(files) == nil && source.Type == 0 && (c.From != nil || !c.Creates()):
		return unix.ENOENT
	case c.Look(files) == nil && c.Type != 0 && c.Creates() && (c.Op != Rename || c.Flags&unix.RENAME_NOREPLACE != 0):
		return unix.EEXIST
	case c.RemovesDir() && pinned && HasEntries(files, &c.Entry):
		return unix.ENOTEMPTY // Git and others remove a directory just to see whether it is empty.
	}
	return 0
}
