// Package kit describes what the supervisor supplies to a unit beyond what its
// workload asks for, such as an agent's installation or the user's git settings.
package kit

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// Site is the unit that a kit is planned for. Its directory does not exist yet.
type Site struct {
	Policy *policy.Policy
	Caller policy.Caller
	User   caller.User
	State  state.Dir
	Unit   state.Unit
	// Image is nil for the host's programs, and for one that "explain" finds no copy of.
	Image *images.Image
	// Profile is empty unless the user is on another machine.
	Profile Profile
}

// Kit is a plan. Making one writes nothing, so "explain" can show it.
type Kit struct {
	// Mounts may have sources that only Create makes. Of two at one target the later wins.
	Mounts []policy.Mount
	// Files are written in the unit before its command starts, by their paths there, unless something is there already.
	Files map[string][]byte
	// Links are symbolic links to make outside the mounts, by their paths in the unit.
	Links map[string]string
	// Path goes in front of the unit's PATH, and LastPath at its end.
	Path, LastPath []string
	// Env gives way to the workload's own variables.
	Env map[string]string
	// APIs are served to the unit by the gateway, which holds their keys.
	APIs []egress.API
	// Command replaces the workload's, if it is not nil.
	Command []string
	// Notes are said to the operator before the start.
	Notes []string
	// Differences are what the unit lacks of the user's tools and their settings. They share one notice.
	Differences []Difference
	// Create, if set, makes the sources of the mounts. Its undo, if not nil, runs once the unit is dead.
	Create func(context.Context) (undo func() error, err error)
}

// Add joins another kit to k, but for its Command and Create.
func (k *Kit) Add(other Kit) {
	k.Mounts, k.Path = append(k.Mounts, other.Mounts...), append(k.Path, other.Path...)
	k.APIs, k.Notes = append(k.APIs, other.APIs...), append(k.Notes, other.Notes...)
	k.LastPath, k.Differences = append(k.LastPath, other.LastPath...), append(k.Differences, other.Differences...)
	if k.Links == nil {
		k.Links = map[string]string{}
	}
	if k.Env == nil {
		k.Env = map[string]string{}
	}
	if k.Files == nil {
		k.Files = map[string][]byte{}
	}
	maps.Copy(k.Links, other.Links)
	maps.Copy(k.Env, other.Env)
	maps.Copy(k.Files, other.Files)
}

// baseDirs are the starts of a usual place, with what each is in the home unless the caller has set it.
var baseDirs = map[string]string{"~": ".", "$XDG_DATA_HOME": ".local/share", "$XDG_CACHE_HOME": ".cache", "$XDG_CONFIG_HOME": ".config"}

// Place returns where a tool keeps its files on the host: the directory that the
// caller's variable names, or else the usual one, such as "~/.cargo" or
// "$XDG_DATA_HOME/uv". It is empty if there is neither.
func (s Site) Place(variable, usual string) string {
	if dir := s.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	base, rest, _ := strings.Cut(usual, "/")
	if dir := s.Getenv(strings.TrimPrefix(base, "$")); filepath.IsAbs(dir) {
		return filepath.Join(dir, rest)
	}
	if inHome, ok := baseDirs[base]; ok && s.Caller.Home != "" {
		return filepath.Join(s.Caller.Home, inHome, rest)
	}
	return ""
}

// Short writes a path of the host as its user would, with "~" for the home.
func (s Site) Short(path string) string {
	if rest, ok := safefs.Rel(s.Caller.Home, path); ok && s.Caller.Home != "" {
		return filepath.Join("~", rest)
	}
	return path
}

// InWorkspace says whether a clean path lies in the workspace, by either of its names.
func (s Site) InWorkspace(path string) bool {
	p := s.Policy
	return safefs.Within(p.Workspace, path) || p.WorkspaceLink != "" && safefs.Within(p.WorkspaceLink, path)
}

// Getenv reads one of the caller's variables.
func (s Site) Getenv(name string) string {
	value, _ := s.Caller.LookupEnv(name)
	return value
}

// Resolve follows the links of an absolute path. It fails for one that is absent, or if
// the way leads through a place where a unit could plant one, and so choose what is mounted.
func (s Site) Resolve(path string) (resolved string, trusted bool) {
	if !filepath.IsAbs(path) {
		return "", false
	}
	return safefs.Follow(path, func(step string) bool { return !s.Writable(step) })
}

// Writable says whether the unit can change a host path that has no links in it.
func (s Site) Writable(path string) bool {
	return slices.ContainsFunc(s.Policy.Writable(), func(dir string) bool { return safefs.Within(dir, path) })
}

// Key returns a key whose value comes from the host, and the dummy of which the unit may have.
func (s Site) Key(name, dummy string, from policy.Source) *keys.Key {
	return keys.New(name, dummy, from, keys.Host{LookupEnv: s.Caller.LookupEnv, Writable: s.Policy.Writable()})
}

// Covered says whether a path of the unit lies in one of the mounts.
func Covered(mounts []policy.Mount, path string) bool {
	return slices.ContainsFunc(mounts, func(m policy.Mount) bool { return safefs.Within(m.Target, path) })
}
