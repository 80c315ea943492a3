package missing

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// maxSettings bounds a file that is searched for a login.
const maxSettings = 64 << 10

// manifests stand for their whole directory.
var manifests = []string{"Cargo.toml", "go.mod", "package.json", "pom.xml", "pyproject.toml"}

// flagFor returns the flag that would show a host path, or "" if there is none to advise.
func (u Unit) flagFor(path string) string {
	resolved, ok := u.onHost(path)
	if !ok || u.isSystem(path) || u.holdsCredentials(path) || u.holdsCredentials(resolved) || unix.Access(resolved, unix.R_OK) != nil {
		return ""
	}
	info, err := os.Stat(resolved)
	switch {
	case err != nil:
		return ""
	case info.Mode()&fs.ModeCharDevice != 0 && isAccelerator(resolved):
		return text.Command([]string{"--device", path})
	case info.IsDir() && filepath.Dir(path) != "/dev":
	case !info.Mode().IsRegular() || isPrivate(resolved, info):
		return ""
	default:
		if top := wholeOf(path); !u.holdsCredentials(top) && !u.isSystem(top) {
			path = top
		}
	}
	if strings.Contains(path, ":") { // which would start the flag's target
		return ""
	}
	return text.Command([]string{"--mount", path})
}

// onHost resolves a path, unless the way passes anything that is hidden.
func (u Unit) onHost(path string) (resolved string, ok bool) {
	if !filepath.IsAbs(path) {
		return "", false
	}
	return safefs.Follow(path, func(step string) bool { return !u.Hidden(step) && !safefs.Within(u.Caller.StateDir, step) })
}

// isSystem covers what a unit has its own of, and must not get from the host.
func (u Unit) isSystem(path string) bool {
	ownImage := u.Policy.Image != policy.HostImage && (hostimage.Has(path) || safefs.Within("/etc", path))
	return ownImage || hostimage.Withholds(path) || slices.Contains([]string{"/dev", "/etc", "/var", "/tmp"}, path) ||
		slices.ContainsFunc([]string{"/proc", "/sys", "/run", "/var/run"}, func(dir string) bool { return safefs.Within(dir, path) })
}

// holdsCredentials covers the places that no advice names, nor anything in or above them.
func (u Unit) holdsCredentials(path string) bool {
	places := slices.Concat(credential.HomePlaces, agents.Collect(func(a agents.Agent) []string { return a.Private }))
	return safefs.Within(path, u.Caller.StateDir) || safefs.Within(path, u.Policy.Workspace) || slices.ContainsFunc(places, func(name string) bool {
		place := filepath.Join(u.Caller.Home, name)
		return safefs.Within(place, path) || safefs.Within(path, place)
	})
}

// isAccelerator keeps the advice from a terminal, a camera or the host's memory.
func isAccelerator(device string) bool {
	return slices.ContainsFunc([]string{"/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/accel", "/dev/dxg", "/dev/kvm"}, func(start string) bool {
		return strings.HasPrefix(device, start)
	})
}

// isPrivate says that a file's owner keeps it from others, or that it has a login.
func isPrivate(path string, info fs.FileInfo) bool {
	if info.Mode()&0o044 == 0 || strings.HasPrefix(info.Name(), ".env") {
		return true
	}
	if info.Size() > maxSettings {
		return false
	}
	content, _ := safefs.ReadFile(path, maxSettings)
	if info.Mode()&0o111 != 0 {
		return credential.InScript(path, string(content))
	}
	return credential.InFile(content)
}

// wholeOf returns the project or the installation that a file is of no use without.
func wholeOf(file string) string {
	dir := filepath.Dir(file)
	if slices.Contains(manifests, filepath.Base(file)) {
		return dir
	}
	if info, err := os.Stat(dir + "/../lib"); err == nil && info.IsDir() && filepath.Base(dir) == "bin" {
		return filepath.Dir(dir)
	}
	return file
}
