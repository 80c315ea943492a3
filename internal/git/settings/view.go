package settings

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/shell"
	"agent-supervisor/policy"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// view answers what a unit will see of the host.
type view struct {
	gitdir.User
	policy *policy.Policy
	state  string
}

func within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return safefs.Within(dir, path) })
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// resolve follows the links in an absolute path. It stops, and distrusts the
// path, on entering a place that the unit can write.
func (v view) resolve(path string) (resolved string, trusted bool) {
	writable := []string{v.policy.Workspace}
	for _, m := range v.policy.Mounts {
		if source, err := filepath.EvalSymlinks(m.Source); err == nil && m.Writable {
			writable = append(writable, source)
		}
	}
	resolved = "/"
	for links := 0; path != "" && links < maxLinks; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(resolved, name)
		if within(next, writable...) {
			return filepath.Join(next, path), false
		}
		target, err := os.Readlink(next)
		if err != nil {
			resolved = next
			continue
		}
		links, path = links+1, target+"/"+path
		if filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, path == ""
}

// shown returns where the workload's mounts show a host path, or else the path itself.
func (v view) shown(path string) (target string, ok bool) {
	for _, m := range slices.Backward(v.policy.Mounts) {
		source, _ := filepath.EvalSymlinks(m.Source) // planning refuses a missing one
		if rel, ok := safefs.Rel(source, path); ok && source != "" {
			return safefs.Join(m.Target, rel), true
		}
	}
	return path, within(path, v.policy.Workspace) || v.policy.Image == policy.HostImage && within(path, "/usr", "/bin")
}

// hasTarget says whether something is mounted at or below a name in the unit's home.
func (v view) hasTarget(name string) bool {
	return slices.ContainsFunc(v.policy.Mounts, func(m policy.Mount) bool { return within(m.Target, policy.UnitHome+"/"+name) })
}

func (v view) hasAgent() bool { return v.policy.Env["SSH_AUTH_SOCK"] != "" }

// program is what a command starts with, or else all of it.
func program(command string) string { return cmp.Or(shell.Words(command)[0], command) }

// hasProgram says whether the unit is sure to find the program of a command.
func (v view) hasProgram(command string) bool {
	name := v.Expand(program(command))
	candidates := []string{gitdir.From(v.policy.Workspace, name)}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range append(filepath.SplitList(v.Getenv("PATH")), "/usr/bin") {
			candidates = append(candidates, dir+"/"+name)
		}
	}
	return slices.ContainsFunc(candidates, func(path string) bool {
		target, err := filepath.EvalSymlinks(path)
		_, shown := v.shown(target)
		return err == nil && shown
	})
}

// isOnPath says that the unit gets a program from the user's PATH, or else that the user is told.
func (v view) isOnPath(name string) bool {
	return v.policy.Image == policy.HostImage && slices.ContainsFunc(filepath.SplitList(v.Getenv("PATH")), func(dir string) bool {
		_, err := exec.LookPath(filepath.Join(dir, name))
		return err == nil
	})
}

// narrow says that a directory holds neither the home nor the supervisor's state.
func (v view) narrow(dir string) bool {
	home, _ := v.resolve(v.Home)
	return !within(home, dir) && !within(v.state, dir) && !within(dir, v.state)
}

// selfContained says that a directory can be mounted, and that no link in it leads out.
func (v view) selfContained(dir string) bool {
	entries, _ := os.ReadDir(dir) // what we cannot list, git cannot run
	return v.narrow(dir) && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		target, _ := v.resolve(dir + "/" + entry.Name())
		_, shown := v.shown(target)
		return !shown && !within(target, dir)
	})
}
