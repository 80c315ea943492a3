package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// maxMounts bounds the mounts that a workload and its flags ask for.
const maxMounts = 256

// fromHome returns what follows a leading "~".
func fromHome(name string) (string, bool) {
	if name == "~" {
		return ".", true
	}
	return strings.CutPrefix(name, "~/")
}

// base is the directory from which a setting's relative path starts.
func (b builder) base(at Origin) string {
	if b.file != nil && at.Source == b.File {
		return b.file.dir
	}
	return b.caller.Dir
}

// hostPath returns the absolute path that a setting names, and where that
// really leads. A unit or a clone can plant links in the workspace and beside
// the workload file, so a path that enters either must stay there.
func (b builder) hostPath(s setting[string]) (named, resolved string, err error) {
	named = absolute(b.base(s.at), s.value)
	if rest, ok := fromHome(s.value); ok {
		if b.caller.Home == "" {
			return "", "", s.at.errorf("%q starts from a home directory, and you have none; set HOME", s.value)
		}
		named = filepath.Join(b.caller.Home, rest)
	}
	roots := append([]string{b.Workspace}, b.worktrees...)
	if b.file != nil && b.file.dir != filepath.Dir(b.File) {
		roots = append(roots, filepath.Dir(b.File))
	}
	if _, home := fromHome(s.value); b.file != nil && s.at.Source == b.File && !home && !filepath.IsAbs(s.value) {
		roots = append(roots, b.file.dir)
	}
	resolved = "/"
	for name := range strings.SplitSeq(named[1:], "/") {
		link := filepath.Join(resolved, name)
		next, err := filepath.EvalSymlinks(link)
		if _, dangling := os.Readlink(link); errors.Is(err, fs.ErrNotExist) && dangling != nil {
			next = link
		} else if err != nil {
			return "", "", s.at.errorf("cannot follow %s: %w; check the path", named, err)
		}
		for _, root := range roots {
			if root != "" && safefs.Within(root, link) && !safefs.Within(root, next) {
				return "", "", s.at.errorf("%s is a link that leads out of %s; if you mean %s, name that", link, root, next)
			}
		}
		resolved = next
	}
	return named, resolved, nil
}

// inHome returns what a path adds to the caller's home, if it lies there.
func (b builder) inHome(name string) (string, bool) {
	if home := filepath.Clean(b.caller.Home); home != "/" {
		return safefs.Rel(home, name)
	}
	return "", false
}

var currentDirectory = Origin{Source: "the current directory"}

func (b builder) setWorkspace() error {
	s := b.spec.Workspace
	if !s.isSet() {
		s = setting[string]{".", currentDirectory}
		if b.chosen {
			s.at.Source = b.File
		}
	}
	named, dir, err := b.hostPath(s)
	if err != nil {
		return err
	}
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return s.at.errorf("the workspace %s does not exist; create it, or name another with --workspace", named)
	case err != nil:
		return s.at.errorf("cannot use the workspace: %w", err)
	case !info.IsDir():
		return s.at.errorf("the workspace %s is not a directory; name one with --workspace", named)
	case dir == "/" || safefs.Within(dir, b.home):
		return fmt.Errorf("the workspace %s is or contains your home directory; change to a project's directory, or name one with --workspace", dir)
	}
	if err := unix.Access(dir, unix.R_OK|unix.X_OK); err != nil {
		return s.at.errorf("you cannot read the workspace %s: %w; name another with --workspace", named, err)
	}
	b.Workspace = dir
	b.WorkspaceLink = cmp.Or(linkTo(dir, named), linkTo(dir, b.caller.Dir))
	return nil
}

// linkTo returns the leading part of name that reaches dir through a symbolic
// link, if there is one.
func linkTo(dir, name string) string {
	for ; name != filepath.Dir(name) && !safefs.Within(dir, name); name = filepath.Dir(name) {
		if resolved, err := filepath.EvalSymlinks(name); err == nil && resolved == dir {
			return name
		}
	}
	return ""
}

func (b builder) setMounts() error {
	if len(b.spec.Mounts) > maxMounts {
		return b.spec.Mounts[maxMounts].Source.at.errorf("more than the limit of %d mounts; mount a directory that holds several", maxMounts)
	}
	for _, m := range b.spec.Mounts {
		at := m.Source.at
		named, source, err := b.hostPath(m.Source)
		if err != nil {
			return err
		}
		if nodes, _ := deviceNodes(source); len(nodes) > 0 {
			return at.errorf("%s is or holds a device, which cannot be opened through a mount; use --device, or \"devices\" in a workload file", named)
		}
		if err := unix.Access(source, unix.R_OK); err != nil {
			return at.errorf("cannot mount %s: %w; check the path and your rights to it", named, err)
		}
		targets, err := b.targets(m.Target, named, source)
		if err != nil {
			return err
		}
		for _, target := range targets {
			if target == "/" {
				return at.errorf("a mount cannot replace the unit's root; give it a target such as /host")
			}
			// A later mount replaces an earlier one, as a flag does the file's.
			b.Mounts = slices.DeleteFunc(b.Mounts, func(old Mount) bool { return old.Target == target })
			b.Mounts = append(b.Mounts, Mount{Source: source, Target: target, Writable: m.Writable.value, Origin: at})
		}
	}
	return nil
}

// targets says where a mount appears. With no target, a path in the caller's
// home also appears in the unit's, where tools look for it.
func (b builder) targets(target setting[string], named, source string) ([]string, error) {
	if rest, ok := fromHome(target.value); ok {
		return []string{filepath.Join(UnitHome, rest)}, nil
	}
	if target.isSet() {
		if !filepath.IsAbs(target.value) {
			return nil, target.at.errorf("the target %q must start with / or ~/", target.value)
		}
		return []string{filepath.Clean(target.value)}, nil
	}
	if rel, ok := b.inHome(named); ok && !safefs.Within(source, b.Workspace) && !safefs.Within(b.Workspace, source) {
		return []string{named, filepath.Join(UnitHome, rel)}, nil
	}
	return []string{named}, nil
}

// unitPath is a path as the unit sees it. The shell turns the ~ of a flag into
// the caller's home, so that is turned back.
func (b builder) unitPath(s setting[string]) string {
	if rest, ok := fromHome(s.value); ok {
		return filepath.Join(UnitHome, rest)
	}
	name := absolute(b.base(s.at), s.value)
	if rel, ok := b.inWorkspace(name); ok {
		return filepath.Join(b.Workspace, rel)
	}
	if rel, ok := b.inHome(name); ok {
		return filepath.Join(UnitHome, rel)
	}
	return name
}

// inWorkspace makes an absolute path relative, though it reach the workspace
// through links.
func (b builder) inWorkspace(name string) (string, bool) {
	rel, ok := safefs.Rel(cmp.Or(linkTo(b.Workspace, name), b.Workspace), name)
	return cmp.Or(rel, "."), ok
}
