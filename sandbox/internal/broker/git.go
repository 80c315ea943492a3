package broker

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/draft"
	"agent-supervisor/internal/git/follow"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/pending"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/git/view"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/judge"
)

// These carry out the decisions about git's index, its locks and its pending work.

// isView says whether the unit is shown other content at an entry than the host has.
func (b *Broker) isView(e *fileop.Entry) bool {
	fd, err := safefs.Open(b.Root, "."+e.Path, unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return guard.Covers(fd)
}

// seeThroughView has the judge take an index for the plain file that it is on the host.
func (b *Broker) seeThroughView(e *fileop.Entry) {
	if e.Name == "index" && e.Look(b.files) == nil && e.MountRoot && b.isView(e) {
		e.MountRoot = false
	}
}

// renewView is for a unit whose reads are judged. It says whether a view has come over the index that git is about to read.
func (b *Broker) renewView(c *fileop.Change) bool {
	if command.Of(c.Caller.Argv()) == "" || b.locate(&c.Entry, false) != nil || !b.Guards.Plan().HasRepo(filepath.Dir(c.Path)) || guard.Covers(c.File) {
		return false
	}
	dir, bind := b.Guards.Plan().At(filepath.Dir(c.Path)).Host()
	if !bind.Writable || bind.Staged {
		return false
	}
	b.Views.Reads(dir)
	return b.isView(&c.Entry)
}

// makeLock also serves the rename of another file onto a lock of the unit's.
func (b *Broker) makeLock(c *fileop.Change, gitDir string, do call) (int, error) {
	fd, err := do(c)
	if err != nil {
		return -1, err
	}
	held := fd
	if fd < 0 {
		if held, err = safefs.Open(c.Dir, c.Name, unix.O_PATH); err != nil {
			return -1, err
		}
		defer unix.Close(held)
	}
	if err := b.Repos.AddLock(c.Path, held); err != nil {
		unix.Close(fd)
		return -1, err
	}
	if gitDir != "" {
		b.Views.Reads(gitDir) // Git reads the index once it has the lock.
	}
	return fd, nil
}

// stage stands in for a change to the index of one of the user's work trees.
func (b *Broker) stage(c *fileop.Change, gitDir string) (int, error) {
	switch {
	case c.Op == fileop.Alter:
		return -1, nil // Its time tells git which files to read, and the next index has a mode of its own.
	case c.Op == fileop.Open:
		return b.draftIndex(c, gitDir)
	case c.Op == fileop.Remove && c.Type == 0:
		return -1, unix.ENOENT
	case c.Op == fileop.Remove:
		return -1, b.installIndex(c, gitDir, nil)
	case c.Flags&unix.RENAME_NOREPLACE != 0 && c.Type != 0:
		return -1, unix.EEXIST
	}
	fd, err := safefs.Open(c.From.Dir, c.From.Name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return -1, err
	}
	file := os.NewFile(uintptr(fd), c.From.Name)
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return -1, err
	}
	// No file is opened for the unit while a rename is judged.
	content := view.Written{InLock: c.From.Path == c.Path+".lock" && safefs.Writers(fd) == nil}
	content.Modified = info.ModTime()
	if content.Data, content.Mode, err = safefs.ReadOpen(file, gitdir.MaxIndex); err != nil {
		return -1, err
	}
	if err := b.installIndex(c, gitDir, &content); err != nil || content.InLock {
		return -1, err
	}
	return -1, b.remove(c, *c.From)
}

func (b *Broker) installIndex(c *fileop.Change, gitDir string, content *view.Written) error {
	notes, err := b.Views.Install(gitDir, c, content)
	if errors.Is(err, view.ErrForged) {
		return &judge.Refusal{Refusal: mounts.Refusal{Kind: mounts.Protect, Rule: rules.Staging, Top: c.Path}, Path: c.Path, Detail: err.Error()}
	}
	if len(notes) > 0 {
		follow.Tell(c.Caller.PID(), notes)
	}
	return err
}

// ended is a caller that may be gone, as it was when it called.
type ended struct {
	argv    []string
	process *audit.Process
}

func (ended) PID() int                  { return 0 }
func (e ended) Argv() []string          { return e.argv }
func (ended) Umask() uint32             { return 0 }
func (e ended) Process() *audit.Process { return e.process }

// draftIndex serves programs that write an index in place, as cp does.
func (b *Broker) draftIndex(c *fileop.Change, gitDir string) (int, error) {
	var start []byte
	if c.Flags&unix.O_TRUNC == 0 {
		start, _, _ = b.files.Read(fileop.At(c.Path), gitdir.MaxIndex) // It may be new.
	}
	opened := *c
	opened.Caller = ended{c.Caller.Argv(), c.Caller.Process()}
	return b.drafts.Open(start, c.Flags, func(d *draft.Draft) {
		data, _ := d.Content(gitdir.MaxIndex) // Too much is refused like too little.
		if refusal, ok := errors.AsType[*judge.Refusal](b.installIndex(&opened, gitDir, &view.Written{Content: fileop.Content{Data: data, Mode: 0o644}})); ok {
			b.record(&opened, opened.Caller.Process(), refusal)
		}
	})
}

// share leaves the part of a split index that the host's index needs as it is. Its name says what it holds.
func (b *Broker) share(c *fileop.Change, gitDir string, do call) (int, error) {
	switch {
	case !b.Views.Needs(gitDir, strings.ToLower(c.Name)):
		return do(c)
	case c.Op == fileop.Rename:
		return -1, b.remove(c, *c.From)
	case c.Op == fileop.Open:
		return draft.Detached(nil, c.Flags)
	}
	return -1, nil
}

// noteSparse has the sparse patterns judged when the unit turns them on, whoever wrote them.
func (b *Broker) noteSparse(c *fileop.Change, d *judge.Decision, before, after []byte) error {
	was, _ := gitdir.ParseConfig(string(before)) // Both have been judged.
	is, _ := gitdir.ParseConfig(string(after))
	if d.Own || rules.IsSparse(was) || !rules.IsSparse(is) {
		return nil
	}
	spot := pending.Spot{Dir: filepath.Dir(c.Host), Name: "info/sparse-checkout", Kind: rules.Sparse, Own: true}
	return b.Pending.Around(c, []pending.Spot{spot}, func() error { return nil })
}

// followPending comes after a change that may have made or moved a git directory.
func (b *Broker) followPending(c *fileop.Change, d *judge.Decision) {
	var err error
	if c.Op == fileop.Rename {
		err = b.Pending.Moved(c.From.Host, c.Host, c.Exchanges())
	}
	if d.Founded.Dir != "" {
		err = errors.Join(err, b.Pending.Adopt(d.Founded.Dir, d.Founded.Clone))
	}
	if err != nil {
		b.Observer.Record(audit.Event{
			Kind: audit.PathLeft, Severity: audit.Critical, Actor: audit.ByUnit, Path: c.Host, Rule: rules.Pending.Pattern,
			Detail: "what the unit left in the git directories there cannot be judged: " + err.Error(),
		})
	}
}
