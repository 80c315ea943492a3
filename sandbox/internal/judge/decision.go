package judge

import (
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/pending"
	"agent-supervisor/mounts"
)

// Action is what becomes of a change.
type Action uint8

// The actions. All from Allow on let the change have its effect.
const (
	Refuse Action = iota // a rule forbids it
	Fail                 // it cannot be made or judged, which is no attempt on anything
	Wait                 // the host may be saving the file; ask again
	Survey               // it moves a large directory; have the Surveyor walk that, and ask again
	Hide                 // it reads a hidden file, and gets what the file's guard shows

	Allow     // make it as asked
	Overwrite // it renames onto a mounted file: copy the content in
	Install   // it renames onto git's configuration: install a copy, if CheckConfig agrees
	Draft     // it writes git's configuration in place: have it write to a draft, for CheckConfig
	Point     // it writes a worktree's commondir: put there the one thing that it may say
	Stage     // it replaces or removes the index of one of the user's work trees: have package view judge that
	Share     // it replaces or removes a part of a split index: make it only if the host's index does not need that
	Lock      // it makes a lock on the configuration or the index: make it, and remember that it is the unit's
	SetAside  // it moves a worktree's git directory away: remove its commondir first
)

// Decision is the judge's answer. The zero value refuses.
type Decision struct {
	Action Action
	// Refusal is the reason for Refuse and Hide.
	Refusal *Refusal
	// Err is the unit's answer for Refuse and Fail.
	Err      error
	Wait     time.Duration
	Surveyor *Surveyor

	// Shared says that the change reaches the host's files at once.
	Shared bool
	// CommonDir is the host's path of the repository whose git directory it changes, if it changes one.
	CommonDir string
	// GitDir is that of the git directory itself, where the decision is to Stage, Share or Lock, or where the index is read.
	GitDir string
	// Pending lists its names that are judged when the unit has ended.
	Pending []pending.Spot
	// Founded is a directory that it makes a git directory, with all that is in it. It has no Name.
	Founded pending.Spot
	// Own says that this repository is the unit's.
	Own bool
	// NoReplace says that a rename must fail if its target has appeared since it was judged.
	NoReplace bool
	// Vetted lists the configuration of a directory that the change makes a repository.
	// The unit may have these files open, so copies must take their place first.
	Vetted []File
	// Reshapes says that it may make, move or remove a repository.
	Reshapes bool

	// adopts is the path that is a repository of the unit's own once the change is made.
	adopts string
	// noted says that a rule matches the entry, although the unit may write it.
	noted bool
	// besideGuard says that the entry's directory holds a guarded name.
	besideGuard bool
}

// Attempt says whether a refusal is to be recorded. It is not where the call would have failed anyway.
func (d Decision) Attempt() bool { return errors.Is(d.Err, unix.EROFS) }

// File is content that has been judged.
type File struct {
	Path    string
	Content []byte
	Mode    fs.FileMode
}

// Refusal says which rule forbids a change, and at which path of the unit.
type Refusal struct {
	mounts.Refusal
	Path, Detail string
}

func (r *Refusal) Error() string { return r.Path + " is guarded" }
