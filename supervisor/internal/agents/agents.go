// Package agents gives a preset's agent what it needs in a unit: its
// installation, the caller's toolchains, and a private state directory.
package agents

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// Setup is what a preset adds to a unit.
type Setup struct {
	// Mounts are in order: one whose target lies below another's comes after it.
	Mounts  []policy.Mount
	Path    []string // goes in front of PATH
	Env     map[string]string
	Command []string // replaces the policy's, if not nil
	Notes   []string
}

// UnitDir is the entry of a unit's directory that holds what was made for that
// unit alone. It is of no use once the unit has ended.
const UnitDir = state.ScratchDir

// binDir is where a unit finds the launcher, and links to programs that were mounted alone.
const binDir = "/opt/supervisor/bin"

// preparer gathers the setup of one unit.
type preparer struct {
	Setup
	agent   agent
	policy  *policy.Policy
	caller  policy.Caller
	scratch string // the unit's UnitDir
}

// Prepare returns the setup of the policy's preset, which is empty if it has none.
func Prepare(p *policy.Policy, dir state.Dir, unit state.Unit, c policy.Caller) (Setup, error) {
	if p.Preset == "" {
		return Setup{}, nil
	}
	a, ok := presets()[p.Preset]
	if !ok {
		return Setup{}, fmt.Errorf("no preset %q", p.Preset)
	}
	s := &preparer{Setup: Setup{Env: maps.Clone(a.env), Path: []string{binDir}}, agent: a, policy: p, caller: c, scratch: unit.Path(UnitDir)}
	if err := os.MkdirAll(filepath.Join(s.scratch, "bin"), 0o755); err != nil {
		return Setup{}, err
	}
	s.mount(filepath.Join(s.scratch, "bin"), binDir, false)
	if err := s.addPrograms(); err != nil {
		return Setup{}, err
	}
	if err := s.addState(dir.Path("agents", p.Preset)); err != nil {
		return Setup{}, fmt.Errorf("cannot prepare the state of %s: %w; to start afresh, remove %s", p.Preset, err, dir.Path("agents", p.Preset))
	}
	if err := s.addFiles(); err != nil {
		return Setup{}, err
	}
	// What the workload mounts itself has the last word.
	s.Mounts = slices.DeleteFunc(s.Mounts, func(m policy.Mount) bool {
		return slices.ContainsFunc(p.Mounts, func(own policy.Mount) bool { return own.Target == m.Target })
	})
	slices.SortStableFunc(s.Mounts, func(a, b policy.Mount) int { return strings.Compare(a.Target, b.Target) })
	return s.Setup, nil
}

func (s *preparer) mount(source, target string, writable bool) {
	s.Mounts = append(s.Mounts, policy.Mount{Source: source, Target: target, Writable: writable, Origin: policy.Origin{Source: "preset " + s.policy.Preset}})
}

func (s *preparer) notef(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

func (s *preparer) addFiles() error {
	for target, content := range s.agent.files {
		source := filepath.Join(s.scratch, filepath.Base(target))
		if err := os.WriteFile(source, []byte(content), 0o644); err != nil {
			return err
		}
		s.mount(source, target, false)
	}
	if s.agent.workDir == "" {
		return nil
	}
	source := filepath.Join(s.scratch, "work")
	s.mount(source, s.agent.workDir, true)
	return os.Mkdir(source, 0o700)
}

// addPrograms makes the agent's name run it through the launcher, however it is called.
func (s *preparer) addPrograms() error {
	name, command := s.agent.program, s.policy.Command
	isAgent := len(command) > 0 && filepath.Base(command[0]) == name
	named := name
	if _, ownPath := s.policy.Env["PATH"]; isAgent && (command[0] != name || ownPath) {
		named, s.Command = command[0], append([]string{filepath.Join(binDir, name)}, command[1:]...)
	}
	if s.policy.Image != policy.HostImage {
		return s.writeLauncher(named)
	}
	if err := s.addToolchains(); err != nil {
		return err
	}
	program, found := s.addAgent(named)
	switch {
	case found:
		return s.writeLauncher(program)
	case isAgent:
		return fmt.Errorf("%s is not installed, or not on your PATH; install it with %q", named, s.agent.install)
	}
	return nil
}

// searchPath finds an image's own program, passing over the launcher.
const searchPath = `program=$(IFS=:; set -f; for dir in $PATH; do
	if [ "$dir" != %[1]s ] && [ -x "$dir/%[2]s" ]; then echo "$dir/%[2]s"; break; fi
done)
[ -n "$program" ] || { echo "supervisor: the image has no %[2]s on its PATH; install it there" >&2; exit 127; }
`

func (s *preparer) writeLauncher(program string) error {
	find := "program='" + strings.ReplaceAll(program, "'", `'\''`) + "'\n"
	if !strings.Contains(program, "/") {
		find = fmt.Sprintf(searchPath, binDir, program)
	}
	script := "#!/bin/sh\n" + find + s.agent.launch + "exec \"$program\" \"$@\"\n"
	return os.WriteFile(filepath.Join(s.scratch, "bin", s.agent.program), []byte(script), 0o755)
}

func within(dir, name string) bool {
	rel, err := filepath.Rel(dir, name)
	return err == nil && filepath.IsLocal(rel)
}
