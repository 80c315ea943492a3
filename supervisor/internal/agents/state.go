package agents

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/policy"
)

// addState mounts the directory that lasts between units, and over it the
// entries that do not. Earlier units wrote there, so nothing in it is believed.
func (s *preparer) addState(dir string) {
	inUnit := filepath.Join(policy.UnitHome, s.agent.home)
	s.mount(dir, inUnit, true)
	for _, entry := range s.agent.fresh {
		s.mount(filepath.Join(s.scratch, "fresh", entry.name), filepath.Join(inUnit, entry.name), true)
	}
	exists := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	if s.agent.signIn != "" && !s.hasKey() && !slices.ContainsFunc(s.agent.logins, exists) {
		s.notef("%s has no login of its own here yet, and does not use the host's; sign in once with: %s", s.policy.Preset, s.agent.signIn)
	}
	s.later(func() error {
		if err := s.makeState(dir); err != nil {
			return fmt.Errorf("cannot prepare the state of %s: %w; to start afresh, remove %s", s.policy.Preset, err, dir)
		}
		return nil
	})
}

func (s *preparer) makeState(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, entry := range s.agent.fresh {
		name, isDir := strings.CutSuffix(entry.name, "/")
		if err := makeMountPoint(root, name, isDir); err != nil {
			return err
		}
		source := filepath.Join(s.scratch, "fresh", name)
		if err := s.makeFresh(source, entry); err != nil {
			return err
		}
	}
	for _, file := range s.agent.settings {
		if err := s.resetSettings(root, file); err != nil {
			return err
		}
	}
	return nil
}

// hasKey says whether the caller has the API key of one of the routes.
func (s *preparer) hasKey() bool {
	return slices.ContainsFunc(s.policy.Network.Routes, func(route policy.Route) bool {
		key, _ := s.caller.LookupEnv(route.KeyEnv)
		return key != ""
	})
}

// makeMountPoint leaves a good one alone: removing it would take the mount
// from every unit that is running.
func makeMountPoint(root *os.Root, name string, isDir bool) error {
	if info, err := root.Lstat(name); err == nil {
		if isDir && info.IsDir() || !isDir && info.Mode().IsRegular() {
			return nil
		}
		if err := root.RemoveAll(name); err != nil {
			return err
		}
	}
	if isDir {
		if err := root.Mkdir(name, 0o700); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}
	file, err := root.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

// makeFresh writes one unit's own copy of an entry.
func (s *preparer) makeFresh(path string, entry freshEntry) error {
	isDir := strings.HasSuffix(entry.name, "/")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	own := filepath.Join(s.caller.Home, s.agent.home, entry.name)
	if info, err := os.Stat(own); entry.seeded && err == nil && info.IsDir() == isDir {
		err := (&seeder{room: maxSeedSize}).copy(own, path, info)
		if err == nil {
			return nil
		}
		return fmt.Errorf("cannot copy %s: %w", own, err)
	}
	switch {
	case isDir:
		return os.Mkdir(path, 0o700)
	case filepath.Ext(path) == ".json":
		return os.WriteFile(path, []byte("{}\n"), 0o600)
	}
	return os.WriteFile(path, nil, 0o600)
}
