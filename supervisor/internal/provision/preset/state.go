package preset

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// kept names something that lasts between the preset's units:
//
//	login/                      mounted in every unit; it has dummies
//	tokens/                     never mounted; what those stand for
//	organizations/              never mounted
//	choices.json                never mounted
//	workspaces/ID/history/      its entries are mounted in that workspace's units
//	workspaces/ID/choices.json  never mounted
func (p *planner) kept(names ...string) string {
	return filepath.Join(p.site.State.Agent(p.site.Policy.Preset).Dir, filepath.Join(names...))
}

func (p *planner) keptHere(names ...string) string {
	return filepath.Join(p.site.State.Agent(p.site.Policy.Preset).For(p.site.Policy.Workspace), filepath.Join(names...))
}

func (p *planner) old() string { return p.site.State.Agent(p.site.Policy.Preset).Old }

// addKept mounts the login and the workspace's history.
func (p *planner) addKept() {
	for _, name := range p.agent.History {
		_, unit := p.place(name)
		p.files[unit] = mountPoint(name)
		p.mount(p.keptHere(state.HistoryDir, filepath.Base(name)), unit, true)
	}
	for _, name := range p.agent.Fresh {
		_, unit := p.place(name)
		p.files[unit] = mountPoint(name)
		p.mount(p.scratch(unit), unit, true)
	}
	p.addLogins()
}

func mountPoint(name string) file {
	if strings.HasSuffix(name, "/") {
		return file{mode: fs.ModeDir}
	}
	return file{mode: 0o600}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// createKept makes the sources of addKept's mounts, the first time from what version 0.1 stored.
func (p *planner) createKept(ctx context.Context) error {
	if err := os.MkdirAll(p.keptHere(), 0o700); err != nil {
		return err
	}
	if err := p.adoptOnce(p.kept("login"), func(fs.FS, string) []string { return p.agent.LoginFiles }); err != nil {
		return err
	}
	if err := p.adoptOnce(p.keptHere(state.HistoryDir), p.agent.OldHistory); err != nil {
		return err
	}
	history, err := os.OpenRoot(p.keptHere(state.HistoryDir))
	if err != nil {
		return err
	}
	defer history.Close()
	for _, name := range p.agent.History {
		if err := makeEntry(history, filepath.Base(name), strings.HasSuffix(name, "/")); err != nil {
			return err
		}
	}
	for _, name := range p.agent.Fresh {
		if err := makeEntry(history, filepath.Clean(name), true); err != nil {
			return err
		}
	}
	if err := p.saveChoices(nil, nil, nil); err != nil {
		return err
	}
	return p.takeTokens(ctx)
}

// makeEntry leaves a good one alone: removing it would take the mount from every unit that is running.
func makeEntry(root *os.Root, name string, isDir bool) error {
	if info, err := root.Lstat(name); err == nil && (isDir && info.IsDir() || !isDir && info.Mode().IsRegular()) {
		return nil
	} else if err == nil {
		if err := root.RemoveAll(name); err != nil {
			return err
		}
	}
	if isDir {
		return root.MkdirAll(name, 0o700)
	}
	file, err := root.OpenFile(name, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// keep takes from the unit's directory, once it is dead, what is to last.
func (p *planner) keep() error {
	return errors.Join(p.keepLogins(), p.keepChoices())
}

// replace spares a start the wait for the disk, unless the content is new.
func replace(path string, content []byte) error {
	if old, err := readWritten(filepath.Split(path)); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return safefs.WriteFile(path, content, 0o600)
}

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
		err = safefs.SyncTree(draft)
	}
	if err == nil {
		if err = safefs.Rename(draft, dir); errors.Is(err, fs.ErrExist) {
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
