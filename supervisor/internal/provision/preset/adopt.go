package preset

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"agent-supervisor/internal/state"
)

// adoptOnce makes a directory, whole or not at all, from the files that choose picks among the old state.
func (p *planner) adoptOnce(dir string, choose func(old fs.FS, workspace string) []string) error {
	if exists(dir) {
		return nil
	}
	draft := dir + "." + rand.Text()
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	err := p.adopt(draft, choose)
	if err == nil {
		if err = os.Rename(draft, dir); errors.Is(err, fs.ErrExist) {
			err = nil // Another unit was quicker.
		}
	}
	return errors.Join(err, state.Remove(draft))
}

func (p *planner) adopt(dir string, choose func(old fs.FS, workspace string) []string) error {
	if choose == nil {
		return nil
	}
	old, err := os.OpenRoot(p.old())
	if absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer old.Close()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range choose(old.FS(), p.site.Policy.Workspace) {
		if info, err := old.Lstat(name); err != nil || info.Mode().Type() == fs.ModeSymlink || exists(filepath.Join(dir, name)) {
			continue
		}
		err := fs.WalkDir(old.FS(), name, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
				return err
			}
			return copyTo(root, name, old.Open, name)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
