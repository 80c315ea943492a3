package enforce

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

const (
	maxConfig = 8 << 20
	// vettedName holds configuration that has been judged, until it takes its place. No unit may touch it.
	vettedName = "config.vetted.lock"
	// commonDir is all that a linked worktree's commondir file may say.
	commonDir = "../..\n"
	maxDrafts = 64
)

// saveConfig stands in for a rename onto a repository's configuration. The unit
// may still have the source open, so a copy of the bytes that were judged is installed.
func (e *Enforcer) saveConfig(c *Change, own bool) error {
	after, mode, err := readEntry(c.From.Dir, c.From.Name, maxConfig)
	if err != nil {
		return err
	}
	before, _, err := readEntry(c.Dir, c.Name, maxConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := e.checkConfig(c.Path, before, after, own); err != nil {
		return err
	}
	if own || !bytes.Equal(before, after) {
		e.Note(c.Host, audit.ByGit)
		defer e.settleNotes()
		if err := install(c.Dir, c.Name, after, mode); err != nil {
			return err
		}
	}
	return unix.Unlinkat(c.From.Dir, c.From.Name, 0)
}

// checkConfig needs the lock on names, held alone.
func (e *Enforcer) checkConfig(path string, before, after []byte, own bool) error {
	d := &e.judge.drafts
	if d.judges == nil {
		d.judges = map[string]*gitdir.ConfigJudge{}
	}
	if d.judges[path] == nil {
		d.judges[path] = &gitdir.ConfigJudge{}
	}
	if err := d.judges[path].Check(before, after, own); err != nil {
		r := e.refuseGit(path, rules.Config)
		r.detail = err.Error()
		return r
	}
	return nil
}

// install puts content at a name, in a file that the unit has never had open.
func install(dir int, name string, content []byte, mode uint32) error {
	_ = unix.Unlinkat(dir, vettedName, 0) // Only a crash leaves one.
	fd, err := unix.Openat(dir, vettedName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err = file.Write(content); err == nil {
		err = unix.Fchmod(fd, mode)
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = unix.Renameat(dir, vettedName, dir, name)
	}
	if err != nil {
		_ = unix.Unlinkat(dir, vettedName, 0)
	}
	return err
}

// vet checks a directory that is about to become a git directory. Until now
// the unit could put anything there, and may still have it open.
func (e *Enforcer) vet(dir string) error {
	fd, err := safefs.Open(e.ns.root, "."+dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := e.checkPlain(fd, ".", dir, inGit{dir: dir}, true); err != nil {
		return err
	}
	for _, name := range []string{"config", "config.worktree"} {
		content, mode, err := readEntry(fd, name, maxConfig)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return e.refuseGit(dir+"/"+name, rules.Config)
		}
		if err := e.checkConfig(dir+"/"+name, nil, content, true); err != nil {
			return err
		}
		if err := install(fd, name, content, mode); err != nil {
			return err
		}
	}
	hooks, err := listEntry(fd, "hooks")
	if i := slices.IndexFunc(hooks, func(hook safefs.Entry) bool { return !strings.HasSuffix(hook.Name, ".sample") }); i >= 0 {
		return e.refuseGit(dir+"/hooks/"+hooks[i].Name, rules.Hooks)
	} else if err != nil {
		return e.refuseGit(dir+"/hooks", rules.Hooks)
	}
	linked, err := listEntry(fd, "worktrees")
	if err != nil {
		return e.refuseGit(dir+"/worktrees", rules.Worktree)
	}
	for _, entry := range linked {
		if err := e.vet(dir + "/worktrees/" + entry.Name); err != nil {
			return err
		}
	}
	return nil
}

// listEntry lists a directory that need not exist.
func listEntry(dir int, name string) ([]safefs.Entry, error) {
	fd, err := safefs.Open(dir, name, unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return safefs.ReadDir(fd)
}

// drafts are configuration files that the unit is writing in place, as cp and
// tar do. It writes to memory, and the content is judged when it has closed the file.
type drafts struct {
	judges   map[string]*gitdir.ConfigJudge // by path
	open     []*draft                       // under the lock on names
	count    atomic.Int32
	drafting sync.WaitGroup
}

type draft struct {
	change       Change
	process      *audit.Process
	before       []byte
	memory, real *os.File
}

// draft opens a file of the unit's own repository that git reads settings or a path from.
func (e *Enforcer) draft(c *Change, do Do) (int, error) {
	if e.judge.count.Load() == maxDrafts {
		return -1, unix.ENFILE
	}
	d := &draft{change: *c, process: c.Caller.Process()}
	d.before, _, _ = readEntry(e.ns.root, "."+c.Path, maxConfig) // It may be new.
	fd, err := do(c)
	if err != nil {
		return -1, err
	}
	d.real = os.NewFile(uintptr(fd), c.Path)
	start := d.before
	if c.Flags&unix.O_TRUNC != 0 {
		start = nil
	}
	if d.memory, err = memoryFile(start); err != nil {
		return -1, errors.Join(err, d.real.Close())
	}
	if fd, err = reopen(d.memory, c.Flags&(unix.O_ACCMODE|unix.O_APPEND)); err != nil || !isConfig(c.Name) {
		// Git reads commondir at once, and there is only one thing that it may say.
		defer d.memory.Close()
		defer d.real.Close()
		return fd, cmp.Or(err, overwrite(d.real, []byte(commonDir)))
	}
	// The lock lasts until the unit has closed its last copy of the descriptor.
	if err := unix.Flock(fd, unix.LOCK_EX); err != nil {
		return fd, errors.Join(err, d.real.Close(), d.memory.Close())
	}
	e.judge.open = append(e.judge.open, d)
	e.judge.count.Add(1)
	e.judge.drafting.Go(func() {
		defer d.memory.Close()
		for errors.Is(unix.Flock(int(d.memory.Fd()), unix.LOCK_EX), unix.EINTR) { // The call is the work.
		}
		e.installDrafts()
	})
	return fd, nil
}

// installDrafts also runs before each change, so that the unit finds its drafts in place.
func (e *Enforcer) installDrafts() {
	if e.judge.count.Load() == 0 {
		return
	}
	e.judge.names.Lock()
	defer e.judge.names.Unlock()
	e.judge.open = slices.DeleteFunc(e.judge.open, func(d *draft) bool {
		if unix.Flock(int(d.memory.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			return false
		}
		defer d.real.Close()
		e.judge.count.Add(-1)
		content, err := io.ReadAll(io.NewSectionReader(d.memory, 0, maxConfig))
		if err == nil {
			err = e.checkConfig(d.change.Path, d.before, content, true)
		}
		if r, ok := errors.AsType[*refusal](err); ok {
			e.recordBy(d.process, &d.change, r)
		}
		if err != nil {
			content = d.before
		}
		_ = overwrite(d.real, content) // The call that could have been told has returned.
		return true
	})
}
