package rootfs

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"agent-supervisor/internal/safefs"
)

// Seed is the few files that the supervisor writes into a unit's root.
type Seed struct {
	Dirs  []string
	Files map[string][]byte
	Links map[string]string
}

// Link adds a link, unless another lies on its way or it on another's.
func (s Seed) Link(name, target string) {
	for other := range s.Links {
		if safefs.Within(other, name) || safefs.Within(name, other) {
			return
		}
	}
	s.Links[name] = target
}

// Write creates the links last, so that nothing is written through one. Modes
// are set apart from creation, because the caller's umask has no say in them.
func (s Seed) Write(root string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("make the unit's root: %w", err)
		}
	}()
	dirs := s.allDirs()
	for _, name := range slices.Sorted(maps.Keys(dirs)) {
		if err := os.Mkdir(root+name, 0o755); err != nil {
			return err
		}
		if err := os.Chmod(root+name, 0o755); err != nil {
			return err
		}
	}
	for name, content := range s.Files {
		if err := os.WriteFile(root+name, content, 0o644); err != nil {
			return err
		}
		if err := os.Chmod(root+name, 0o644); err != nil {
			return err
		}
	}
	for name, target := range s.Links {
		// What the unit needs in that place comes first.
		if err := os.Symlink(target, root+name); err != nil && !os.IsExist(err) {
			return err
		}
	}
	return nil
}

func (s Seed) allDirs() map[string]bool {
	dirs := map[string]bool{"/": true}
	add := func(dir string) {
		for ; !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	for _, dir := range s.Dirs {
		add(dir)
	}
	for name := range s.Files {
		add(path.Dir(name))
	}
	for name := range s.Links {
		add(path.Dir(name))
	}
	return dirs
}
