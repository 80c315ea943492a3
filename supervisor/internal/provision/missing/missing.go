// Package missing explains a failure by what the host has and the unit lacked.
//
// It reads the last words of a command that has failed, so it costs a unit
// nothing while it runs. Those words are the unit's choice: they never lead it
// to look at a hidden path, nor to advise mounting one that holds credentials.
package missing

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const (
	maxLookups = 100
	maxAdvice  = 3
	maxLinks   = 40
)

// Unit is what a unit could see.
type Unit struct {
	kit.Site
	// Mounts are all that it had, its workspace included.
	Mounts []policy.Mount
	// Hidden says that a host path is kept from units, so that it must not even be looked at.
	Hidden func(path string) bool
}

// Explain returns a line for each thing that the output misses and the host has.
func (u Unit) Explain(output string) (lines []string) {
	paths, programs := missed(output)
	for _, name := range programs[:min(len(programs), maxLookups)] {
		lines = append(lines, u.explainProgram(name))
	}
	for _, path := range paths[:min(len(paths), maxLookups)] {
		if !filepath.IsAbs(path) {
			path = u.Policy.Workspace + "/" + path
		}
		if host := u.lacked(path); host != "" {
			lines = append(lines, advice(host, u.flagFor(host)))
		}
	}
	var distinct []string
	for _, line := range lines {
		if line != "" && !slices.Contains(distinct, line) && len(distinct) < maxAdvice {
			distinct = append(distinct, line)
		}
	}
	return distinct
}

func advice(path, flags string) string {
	if flags == "" {
		return ""
	}
	return fmt.Sprintf("%s exists on the host, but not in the unit; %s would show it", text.Line(path), flags)
}

// explainProgram advises mounting a program that was left out of the caller's PATH.
func (u Unit) explainProgram(name string) string {
	if u.Policy.Image != policy.HostImage {
		return ""
	}
	for _, dir := range filepath.SplitList(u.Getenv("PATH")) {
		program := filepath.Join(dir, name)
		resolved, ok := u.onHost(program)
		if !ok || unix.Access(resolved, unix.X_OK) != nil {
			continue
		}
		// A Snap's file is in the unit already, and no mount makes it run.
		if u.lacked(resolved) == "" {
			return ""
		}
		return advice(program, u.flagFor(resolved))
	}
	return ""
}

// lacked follows a path as the unit would have. If that leaves what the unit
// had, it returns the path's counterpart on the host.
func (u Unit) lacked(path string) string {
	for at, links := "/", 0; path != "" && links < maxLinks; {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(at, name)
		host, mounted := u.source(next)
		switch {
		case mounted && u.Hidden(host):
			return ""
		case !mounted && !u.leadsToMount(next):
			whole := filepath.Join(next, path)
			if rest, ok := safefs.Rel(policy.UnitHome, whole); ok {
				return safefs.Join(u.Caller.Home, rest)
			}
			return whole
		}
		target, err := os.Readlink(host)
		if err != nil || !mounted {
			at = next
			continue
		}
		links, path = links+1, target+"/"+path
		if filepath.IsAbs(target) {
			at = "/"
		}
	}
	return ""
}

// source returns the host's path behind one of the unit's.
func (u Unit) source(path string) (host string, mounted bool) {
	var inner policy.Mount
	for _, m := range u.Mounts {
		if rest, ok := safefs.Rel(m.Target, path); ok && len(m.Target) >= len(inner.Target) {
			inner, host, mounted = m, safefs.Join(m.Source, rest), true
		}
	}
	if !mounted && u.Policy.Image == policy.HostImage {
		return path, hostimage.Has(path) || hostimage.HasSetting(u.State, path)
	}
	return host, mounted
}

func (u Unit) leadsToMount(dir string) bool {
	return slices.ContainsFunc(u.Mounts, func(m policy.Mount) bool { return safefs.Within(dir, m.Target) })
}
