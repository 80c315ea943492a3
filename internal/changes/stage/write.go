package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// action is one write. After any number of them, a new plan finishes the job.
type action func() error

// writer turns a plan into actions.
type writer struct {
	*planner
	// replaced is the directory for what this attempt replaces or deletes.
	replaced string
}

// actions opens directories, deletes from the bottom up, creates from the top
// down, and lastly gives directories their modes.
func (w *writer) actions() []action {
	var open, remove, create, finish []action
	for _, s := range w.steps {
		name := string(s.Path)
		closed := s.have.Kind == directory && s.have.Mode&0o700 != 0o700
		if closed {
			open = append(open, func() error { return w.chmod(name, s.have.Mode|0o700) })
		}
		if s.New.Kind == directory && (closed || !s.done) {
			finish = append(finish, func() error { return w.chmod(name, s.New.Mode) })
		}
		if s.done || s.have.Kind == directory && s.New.Kind == directory {
			continue
		}
		keep := func() error { return w.keep(s) }
		if s.have.Kind == directory || s.have.Kind != absent && (s.New.Kind == absent || s.New.Kind == directory) {
			old := s
			remove = append(remove, func() error { return w.remove(old) }, func() error { return w.keep(old) })
			s.have = entry{}
		}
		if s.have.Kind == absent && s.conflict != "" && s.New.Kind != absent {
			create = append(create, func() error { return w.workspace.MkdirAll(path.Dir(name)) })
		}
		switch s.New.Kind {
		case directory:
			create = append(create, func() error { return w.workspace.Mkdir(name, 0o700) })
		case regular, symlink:
			create = append(create, func() error { return w.prepare(s) }, keep, func() error { return w.replace(s) })
		}
	}
	slices.Reverse(remove)
	slices.Reverse(finish)
	return slices.Concat(open, remove, create, finish)
}

// chmod leaves a directory's setgid and sticky bits as the host has them.
func (w *writer) chmod(name string, mode uint32) error {
	dir, err := w.workspace.Sub(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	// By descriptor, since the name could become a link.
	handle := fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
	var stat unix.Stat_t
	if err = unix.Stat(handle, &stat); err == nil {
		err = unix.Chmod(handle, stat.Mode&0o7000|mode)
	}
	if err != nil {
		return &fs.PathError{Op: "chmod", Path: w.workspace.Path(name), Err: err}
	}
	return nil
}

func unlink(in *safefs.Dir, name string, flags int) error {
	err := in.At("remove", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) })
	if safefs.Gone(err) {
		return nil
	}
	return err
}

func link(from *safefs.Dir, source string, to *safefs.Dir, dest string) error {
	return from.At("link", source, func(fromDir int, fromBase string) error {
		return to.At("link", dest, func(toDir int, toBase string) error { return unix.Linkat(fromDir, fromBase, toDir, toBase, 0) })
	})
}

func makeLink(in *safefs.Dir, name string, target safefs.Name) error {
	return in.At("symlink", name, func(dir int, base string) error { return unix.Symlinkat(string(target), dir, base) })
}

// beside is where the new version of a path waits to be renamed into place.
func (p *planner) beside(name safefs.Name) string {
	return path.Join(path.Dir(string(name)), p.temporary)
}

// sweep removes what an interrupted apply had prepared.
func (p *planner) sweep() error {
	swept := map[string]bool{}
	for _, s := range p.steps {
		name := p.beside(s.Path)
		if swept[name] {
			continue
		}
		swept[name] = true
		// Looking first spares read-only directories.
		if left, err := look(p.workspace, name); err != nil {
			return err
		} else if left.Kind != absent {
			if err := unlink(p.workspace, name, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) prepare(s step) error {
	temporary := w.beside(s.Path)
	if s.New.Kind == symlink {
		return makeLink(w.workspace, temporary, s.New.Target)
	}
	if twin := string(s.Twin); twin != "" {
		have, err := look(w.workspace, twin)
		if err == nil && w.holds(twin, have, s.pathChange) && link(w.workspace, twin, w.workspace, temporary) == nil {
			return nil
		}
	}
	return copyFile(w.stage, string(s.Content), w.workspace, temporary, s.New.Mode)
}

// keep saves what is at a path. A hard link is quicker than a copy, and also
// catches what a program that has the file open writes later.
func (w *writer) keep(s step) error {
	name := string(s.Path)
	if s.have.Kind == absent {
		return nil
	}
	root, err := os.OpenRoot(w.replaced)
	if err != nil {
		return err
	}
	defer root.Close()
	if s.have.Kind == directory {
		return root.MkdirAll(name, 0o700)
	}
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	kept, err := safefs.OpenDir(w.replaced)
	if err != nil {
		return err
	}
	defer kept.Close()
	if s.have.Kind == symlink {
		return makeLink(kept, name, s.have.Target)
	}
	if s.have.links == 1 && link(w.workspace, name, kept, name) == nil {
		return nil
	}
	if err := copyFile(w.workspace, name, kept, name, s.have.Mode|0o400); err != nil {
		return err
	}
	// The copy may be on another disk, and must be there before the original goes.
	file, err := kept.Read(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// still fails if the host has changed a path since the plan was made.
func (w *writer) still(s step) error {
	now, err := look(w.workspace, string(s.Path))
	if err == nil && (!now.alike(s.have) || now.Inode != s.have.Inode || now.modified != s.have.modified) {
		return fmt.Errorf("%q changed just now", s.Path)
	}
	return err
}

func (w *writer) remove(s step) error {
	if s.have.Kind == directory {
		return unlink(w.workspace, string(s.Path), unix.AT_REMOVEDIR)
	}
	if err := w.still(s); err != nil {
		return err
	}
	return unlink(w.workspace, string(s.Path), 0)
}

func (w *writer) replace(s step) error {
	if err := w.still(s); err != nil {
		return err
	}
	return w.workspace.At("replace", string(s.Path), func(dir int, base string) error { return unix.Renameat(dir, w.temporary, dir, base) })
}

// flush puts the workspace on disk, before the stage may go.
func (w *writer) flush() error {
	dir, err := w.workspace.Read(".")
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}
