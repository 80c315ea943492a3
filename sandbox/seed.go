package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/tree"
)

// seed is the few files that the supervisor writes into a unit's root.
type seed struct {
	dirs  []string
	owned []string // directories that are the caller's
	files map[string][]byte
	links map[string]string
}

// link adds a link, unless another lies on its way or it on another's.
func (s seed) link(name, target string) {
	for other := range s.links {
		if tree.Within(other, name) || tree.Within(name, other) {
			return
		}
	}
	s.links[name] = target
}

// write creates the links last, so that nothing is written through one. Modes
// are set apart from creation, because the caller's umask has no say in them.
func (s seed) write(root string, user caller.User) (err error) {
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
	for _, name := range s.owned {
		if err := os.Chown(root+name, user.UID, user.GID); err != nil {
			return err
		}
	}
	for name, content := range s.files {
		if err := os.WriteFile(root+name, content, 0o644); err != nil {
			return err
		}
		if err := os.Chmod(root+name, 0o644); err != nil {
			return err
		}
	}
	for name, target := range s.links {
		// What the unit needs in that place comes first.
		if err := os.Symlink(target, root+name); err != nil && !os.IsExist(err) {
			return err
		}
	}
	return nil
}

func (s seed) allDirs() map[string]bool {
	dirs := map[string]bool{"/": true}
	add := func(dir string) {
		for ; !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	for _, dir := range slices.Concat(s.dirs, s.owned) {
		add(dir)
	}
	for name := range s.files {
		add(path.Dir(name))
	}
	for name := range s.links {
		add(path.Dir(name))
	}
	return dirs
}
