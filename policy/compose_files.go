package policy

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	matcher "agent-supervisor/internal/pattern"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy/internal/compose"
)

// ComposeNames returns the names under which Docker Compose finds a file, in its order.
func ComposeNames() []string { return slices.Clone(compose.Names) }

// The unit can run code in its services, so they get nothing from a file that it could not read.
const (
	isOutside compose.Withheld = "it is outside the workspace"
	isHidden  compose.Withheld = "it is hidden"
	isSpecial compose.Withheld = "it is a socket, a pipe or a device"
)

// admit returns where a path leads, if the unit could read it there.
func (c *composer) admit(path string) (resolved string, err error) {
	resolved = safefs.Trace(path).Path
	if !safefs.Within(c.Workspace, resolved) {
		return "", isOutside
	}
	if c.hides(path) || c.hides(resolved) {
		return "", isHidden
	}
	return resolved, nil
}

// hides goes by names alone. The other names of a hidden file are found when the unit is planned.
func (c *composer) hides(path string) bool {
	rel, inside := safefs.Rel(c.Workspace, path)
	// The unit is shown git's settings without their credentials.
	if slices.Contains(strings.Split(rel, "/"), ".git") && inside || c.caller.StateDir != "" && safefs.Within(c.caller.StateDir, path) {
		return true
	}
	if slices.ContainsFunc(c.Canaries, func(canary Canary) bool { return canary.File == path }) {
		return true
	}
	covers := func(m Mount) bool {
		return inside && m.Source != m.Target && safefs.Within(c.Workspace, m.Target) && safefs.Within(m.Target, path)
	}
	return slices.ContainsFunc(c.Mounts, covers) || slices.ContainsFunc(c.Hide, func(r Rule) bool {
		return (inside || filepath.IsAbs(r.Pattern)) && r.hides(c.Workspace, path)
	})
}

// hides takes a rule that cannot be compiled for a match.
func (r Rule) hides(workspace, path string) bool {
	root := glob.Literal(workspace)
	cursor, err := matcher.Compile([]string{absolute(root, r.Pattern)})
	if err == nil && r.Unless != "" {
		err = cursor.Unless(0, absolute(root, r.Unless))
	}
	if err != nil {
		return true
	}
	if r.AnyCase {
		cursor.IgnoreCase(0)
	}
	cursor.AddCopies(0)
	for name := range strings.SplitSeq(path[1:], "/") {
		cursor = cursor.Enter(name, true)
	}
	return len(cursor.Matched()) > 0
}

func (c *composer) readEnv(path string) ([]byte, error) {
	// Python's virtual environments often have the name .env.
	info, err := os.Stat(path)
	if safefs.Gone(err) || err == nil && info.IsDir() {
		return nil, fs.ErrNotExist
	}
	// Password managers serve it as a pipe.
	if err == nil && !info.Mode().IsRegular() {
		return nil, isSpecial
	}
	resolved, err := c.admit(path)
	if err != nil {
		return nil, err
	}
	return readResolved(resolved)
}

// readResolved follows no link that a unit has put on the way since the path was judged.
func readResolved(path string) ([]byte, error) {
	content, _, err := safefs.ReadAt(unix.AT_FDCWD, path, compose.MaxFileSize)
	return content, err
}

// readYAML also reads beside the file that the workload names, which the user may keep outside the workspace.
func (c *composer) readYAML(path string) ([]byte, error) {
	source, roots := path, []string{c.Workspace, c.dir}
	// A worktree has the services of the work tree whose workload file it has.
	if origin, derived := c.caller.files.Origin(path); derived && c.file.dir != filepath.Dir(c.File) && !c.caller.files.IsUsers(path) {
		source = origin
		for i, root := range roots {
			if there, inside := c.caller.files.Origin(root); inside {
				roots[i] = there
			}
		}
	}
	way := safefs.Trace(source)
	version, known := c.caller.files.File(source)
	if known && !version.Exists || !known && safefs.Gone(way.Err) {
		return nil, fs.ErrNotExist
	}
	resolved := ""
	for i, root := range []string{c.Workspace, c.dir} {
		if rel, inside := safefs.Rel(roots[i], way.Path); inside {
			resolved = safefs.Join(root, rel)
		}
	}
	if resolved == "" {
		return nil, isOutside
	}
	if c.hides(path) || c.hides(resolved) {
		return nil, isHidden
	}
	c.sources[path] = source
	if !known {
		return readResolved(way.Path)
	}
	if len(version.Content) > compose.MaxFileSize {
		return nil, safefs.TooLarge(compose.MaxFileSize)
	}
	return version.Content, nil
}

// keepFiles protects the files that were read, and notes them for the user's trust.
func (c *composer) keepFiles() {
	var protected []string
	for _, path := range slices.Sorted(maps.Keys(c.project.Files)) {
		source, moved := c.sources[path]
		if !moved {
			source = path
		}
		c.Compose = append(c.Compose, ComposeFile{source, c.project.Files[path]})
		protected = append(protected, path, safefs.Trace(path).Path)
	}
	if slices.Contains(compose.Names, filepath.Base(c.path)) {
		// The user's own "docker compose up" would take any of these, with all that it asks for.
		for _, name := range slices.Concat(compose.Names, compose.OverrideNames) {
			protected = append(protected, filepath.Join(c.dir, name))
		}
	}
	for _, path := range protected {
		pattern := glob.Literal(path)
		if rel, inside := safefs.Rel(c.Workspace, path); inside {
			pattern = glob.Literal(rel)
		} else if !slices.ContainsFunc(c.Mounts, func(m Mount) bool { return m.Writable && safefs.Within(m.Source, path) }) {
			continue
		}
		c.Protect = append(c.Protect, Rule{Pattern: pattern, Origin: Origin{Source: DefaultSource}})
	}
}
