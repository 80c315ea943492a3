package changes

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

// KeepIn returns a keeper that saves what is replaced or deleted under its own path, below dir.
func (p *Plan) KeepIn(dir string) fileop.Keeper {
	return func(c *fileop.Change, do func() error) error {
		if c.Op == fileop.Remove || c.Op == fileop.Rename {
			name, _ := safefs.Rel(p.Root.Path("."), c.Host)
			if err := p.save(name, dir, true); err != nil {
				return err
			}
		}
		return do()
	}
}

// SaveConflicts copies the host's version of each path in conflict to its own path below dir, and counts them.
func (p *Plan) SaveConflicts(dir string) (saved int, err error) {
	for _, t := range p.tasks {
		if t.Conflict != "" && !t.done && !t.Leaves && (t.have.Kind == Regular || t.have.Kind == Symlink) {
			if err := p.save(t.At, dir, false); err != nil {
				return saved, err
			}
			saved++
		}
	}
	return saved, nil
}

// save prefers a hard link for a file that is about to go. That is quicker than a copy,
// and also catches what a program that has the file open writes later.
func (p *Plan) save(name, dir string, goes bool) error {
	have, err := Look(p.Root, name)
	if err != nil || have.Kind == Absent {
		return err
	}
	kept, err := safefs.OpenDir(dir)
	if err != nil {
		return err
	}
	defer kept.Close()
	dest := path.Join(".", p.Show(name))
	if have.Kind == Directory {
		return kept.MkdirAll(dest)
	}
	if err := kept.MkdirAll(path.Dir(dest)); err != nil {
		return err
	}
	if have.Kind == Symlink {
		return kept.At("symlink", dest, func(dir int, base string) error { return unix.Symlinkat(string(have.Target), dir, base) })
	}
	if goes && have.Links == 1 && link(p.Root, name, kept, dest) == nil {
		return nil
	}
	if err := CopyFile(p.Root, name, kept, dest, have.Mode|0o400); err != nil {
		return err
	}
	// The copy may be on another disk, and must be there before the original goes.
	file, err := kept.Read(dest)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func link(from *safefs.Dir, source string, to *safefs.Dir, dest string) error {
	return from.At("link", source, func(fromDir int, fromBase string) error {
		return to.At("link", dest, func(toDir int, toBase string) error { return unix.Linkat(fromDir, fromBase, toDir, toBase, 0) })
	})
}
