package enforce

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/journal"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// checkMove judges what a rename or a link does beyond its own two names: a
// directory takes all that is in it along, and a symbolic link opens a way.
func (e *Enforcer) checkMove(c *Change) error {
	if c.From == nil {
		return nil
	}
	if err := c.From.look(); err != nil {
		return err
	}
	if c.From.bind != c.bind {
		return nil // The kernel refuses it with EXDEV.
	}
	if err := e.checkCarried(c.From, &c.Entry); err != nil || c.Op != Rename || c.Flags&unix.RENAME_EXCHANGE == 0 {
		return err
	}
	return e.checkCarried(&c.Entry, c.From)
}

func (e *Enforcer) checkCarried(from, to *Entry) error {
	switch {
	case from.Type == unix.DT_LNK && e.placeInRepo(filepath.Dir(to.Path)).Leads(to.Name):
		return e.refuseLink(to)
	case from.Type != unix.DT_DIR || from.Dir < 0 || from.Host == "":
		return nil
	}
	return e.carry(from.Dir, from.Name, load{from.Path, to.Path, e.placeInRepo(from.Path), e.placeInRepo(to.Path), 0})
}

// load is a directory on the move: where it is, and where it would be.
type load struct {
	fromPath, toPath string
	from, to         mounts.Place
	depth            int
}

func (l load) step(name string) load {
	return load{safefs.Join(l.fromPath, name), safefs.Join(l.toPath, name), l.from.Step(name), l.to.Step(name), l.depth + 1}
}

// carry walks a directory for as far as either of its places can have guarded names.
func (e *Enforcer) carry(parent int, name string, l load) error {
	if e.judge.clone(l.fromPath) {
		l.from, l.to = l.from.Spare(), l.to.Spare()
	}
	// A commondir file says "../..", which would mean another directory after the move.
	const commonDepth = 2
	if !l.from.Live() && !l.to.Live() && !e.hostsRepos(l.fromPath) && l.depth >= commonDepth {
		return nil
	}
	fd, err := safefs.Open(parent, name+"/.", unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrPermission) {
		defer safefs.Permit(parent, name)()
		fd, err = safefs.Open(parent, name+"/.", unix.O_DIRECTORY)
	}
	if errors.Is(err, fs.ErrPermission) {
		return unix.EXDEV // We cannot see what it holds. This has mv copy what it can.
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	entries, err := safefs.ReadDir(fd)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		next := l.step(entry.Name)
		if r, guarded := next.from.Refusal(); guarded && (r.Kind != mounts.Pin || entry.Type != unix.DT_DIR) || next.from.Mounted() {
			return &refusal{Refusal: r, path: next.fromPath}
		}
		if r, guarded := next.to.Refusal(); guarded && r.Kind != mounts.Pin {
			return &refusal{Refusal: r, path: next.toPath}
		}
		switch {
		case entry.Type == unix.DT_LNK && l.to.Leads(entry.Name):
			return e.refuseLink(&Entry{Path: next.toPath})
		case same(entry.Name, "commondir") && l.depth < commonDepth && e.guardsGit():
			return unix.EXDEV
		case same(entry.Name, ".git") && e.guardsGit() && !e.owns(next.fromPath):
			return e.refuseGit(next.fromPath, rules.Pointer)
		case entry.Type == unix.DT_DIR:
			if err := e.carry(fd, entry.Name, next); err != nil {
				return err
			}
		}
	}
	return nil
}

// maxSave bounds a file that is saved over a mount.
const maxSave = 64 << 20

// saveOverMount stands in for a rename onto a file that is mounted by itself,
// which the kernel refuses. That is how most programs save their settings.
func (e *Enforcer) saveOverMount(c *Change) error {
	if c.Type != unix.DT_REG || c.From.Type != unix.DT_REG || c.Flags != 0 {
		return unix.EBUSY
	}
	content, _, err := readEntry(c.From.Dir, c.From.Name, maxSave)
	if err != nil {
		return err
	}
	fd, err := safefs.Open(c.Dir, c.Name, unix.O_WRONLY|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), c.Path)
	defer file.Close()
	e.journal.Add(c.Host, journal.Changed)
	if err := overwrite(file, content); err != nil {
		return err
	}
	return unix.Unlinkat(c.From.Dir, c.From.Name, 0)
}

// readEntry returns the content and the permission bits of a regular file.
func readEntry(dir int, name string, limit int64) ([]byte, uint32, error) {
	fd, err := safefs.Open(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, 0, err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, unix.EINVAL
	case info.Size() > limit:
		return nil, 0, unix.EFBIG
	}
	content, err := io.ReadAll(io.LimitReader(file, limit))
	return content, uint32(info.Mode().Perm()), err
}

func overwrite(file *os.File, content []byte) error {
	if err := file.Truncate(0); err != nil {
		return err
	}
	_, err := unix.Pwrite(int(file.Fd()), content, 0)
	return err
}
