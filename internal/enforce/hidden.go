package enforce

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// read opens a file for reading, unless it is hidden and its guard is away.
func (e *Enforcer) read(c *Change, do Do) (int, error) {
	r, guarded := c.at.Refusal()
	if !guarded || r.Kind < mounts.Hide {
		if !guarded && e.hidesIn(c.parent) {
			if err := e.judge.fresh.check(c); err != nil {
				return -1, err
			}
		}
		return do(c)
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(c.File, &fs); err != nil {
		return -1, err
	} else if isCover(fs) {
		return do(c)
	}
	top, _ := e.Plan().At(r.Top).Host()
	e.watch.hint(filepath.Dir(top))
	if err := c.look(); err != nil {
		return -1, err
	}
	switch {
	case r.Top != c.Path:
		return -1, unix.ENOENT
	case c.Type == unix.DT_DIR:
		// Once anything has been hidden or pinned, this is an empty directory.
		return safefs.Open(e.ns.root, "."+Backstage, unix.O_DIRECTORY)
	}
	var content []byte
	for _, g := range e.Plan().Guards() {
		if g.Path == c.Path {
			content = e.o.Canaries[g.Canary]
		}
	}
	file, err := memoryFile(content)
	if err != nil {
		return -1, err
	}
	defer file.Close()
	return reopen(file, unix.O_RDONLY)
}

// hidesIn says whether a directory has a hidden entry, which the host may be saving under another name.
func (e *Enforcer) hidesIn(dir mounts.Place) bool {
	kind, ok := dir.Holds()
	return ok && kind >= mounts.Hide
}

func memoryFile(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("supervisor", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "memory")
	if _, err := file.Write(content); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func reopen(file *os.File, flags int) (int, error) {
	dir, name := safefs.Handle(int(file.Fd()))
	return unix.Openat(dir, name, flags|unix.O_CLOEXEC, 0)
}
