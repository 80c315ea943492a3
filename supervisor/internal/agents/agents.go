// Package agents gives a preset's agent what it needs in a unit: its
// installation, the caller's toolchains, and a private state directory.
package agents

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/kit"
)

// Setup is what a preset adds to a unit.
type Setup = kit.Kit

// binDir is where a unit finds the launcher, and links to programs that were mounted alone.
const binDir = "/opt/supervisor/bin"

// preparer gathers the setup of one unit.
type preparer struct {
	kit.Kit
	agent   agent
	policy  *policy.Policy
	caller  policy.Caller
	scratch string         // the unit's state.ScratchDir
	steps   []func() error // what Create does
}

// Prepare is Plan and Create in one.
func Prepare(p *policy.Policy, dir state.Dir, unit state.Unit, c policy.Caller) (Setup, error) {
	k, err := Plan(kit.Site{Policy: p, Caller: c, State: dir, Unit: unit})
	if err == nil && k.Create != nil {
		_, err = k.Create(context.Background())
	}
	return k, err
}

// Plan returns the kit of the policy's preset, which is empty if it has none. It writes nothing.
func Plan(site kit.Site) (kit.Kit, error) {
	p, dir, unit, c := site.Policy, site.State, site.Unit, site.Caller
	if p.Preset == "" {
		return kit.Kit{}, nil
	}
	a, ok := presets()[p.Preset]
	if !ok {
		return kit.Kit{}, fmt.Errorf("no preset %q", p.Preset)
	}
	s := &preparer{Kit: kit.Kit{Env: maps.Clone(a.env), Path: []string{binDir}}, agent: a, policy: p, caller: c, scratch: unit.Path(state.ScratchDir)}
	s.later(func() error { return os.MkdirAll(filepath.Join(s.scratch, "bin"), 0o755) })
	s.mount(filepath.Join(s.scratch, "bin"), binDir, false)
	if err := s.addPrograms(); err != nil {
		return kit.Kit{}, err
	}
	s.addState(dir.Path("agents", p.Preset))
	s.addFiles()
	// What the workload mounts itself has the last word.
	s.Mounts = slices.DeleteFunc(s.Mounts, func(m policy.Mount) bool {
		return slices.ContainsFunc(p.Mounts, func(own policy.Mount) bool { return own.Target == m.Target })
	})
	slices.SortStableFunc(s.Mounts, func(a, b policy.Mount) int { return strings.Compare(a.Target, b.Target) })
	s.Create = s.create
	return s.Kit, nil
}

func (s *preparer) later(step func() error) { s.steps = append(s.steps, step) }

func (s *preparer) create(context.Context) (func() error, error) {
	for _, step := range s.steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (s *preparer) mount(source, target string, writable bool) {
	s.Mounts = append(s.Mounts, policy.Mount{Source: source, Target: target, Writable: writable, Origin: policy.Origin{Source: "preset " + s.policy.Preset}})
}

func (s *preparer) notef(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

func (s *preparer) addFiles() {
	for target, content := range s.agent.files {
		source := filepath.Join(s.scratch, filepath.Base(target))
		s.later(func() error { return os.WriteFile(source, []byte(content), 0o644) })
		s.mount(source, target, false)
	}
	if s.agent.workDir == "" {
		return
	}
	source := filepath.Join(s.scratch, "work")
	s.mount(source, s.agent.workDir, true)
	s.later(func() error { return os.Mkdir(source, 0o700) })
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
	for _, tool := range toolchains {
		if program, found := s.find(tool); found && !s.addShims(program) && !s.addToPath(program) {
			resolved, err := filepath.EvalSymlinks(program)
			if err != nil {
				return err
			}
			s.later(func() error { return os.Symlink(resolved, filepath.Join(s.scratch, "bin", tool)) })
		}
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
	s.later(func() error {
		return os.WriteFile(filepath.Join(s.scratch, "bin", s.agent.program), []byte(script), 0o755)
	})
	return nil
}

func within(dir, name string) bool {
	rel, err := filepath.Rel(dir, name)
	return err == nil && filepath.IsLocal(rel)
}
