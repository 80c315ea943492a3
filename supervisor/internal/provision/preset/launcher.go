package preset

import (
	"fmt"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/toolchains"
	"agent-supervisor/supervisor/internal/why"
)

// addLauncher makes the agent's name run it through a script, however it is called.
func (p *planner) addLauncher() (err error) {
	p.files[agents.RulesFile] = file{content: []byte(why.Rules(p.site.Policy)), mode: 0o644}
	name, command := p.agent.Program, p.site.Policy.Command
	program, isAgent := name, isCommand(p.agent, p.site.Policy)
	if _, ownPath := p.site.Policy.Env["PATH"]; isAgent && (command[0] != name || ownPath) {
		program, p.Command = command[0], append([]string{filepath.Join(agents.BinDir, name)}, command[1:]...)
	}
	var script string
	if p.site.Policy.Image == policy.HostImage {
		path, found := p.addInstallation(program)
		if !found && isAgent {
			return fmt.Errorf("%s is not installed, or not on your PATH; install it with %q", program, p.agent.Install)
		} else if !found {
			return nil
		}
		script = "program=" + text.Quote(path) + "\n"
	} else if script, err = p.chooseInImage(program, isAgent); err != nil {
		return err
	}
	for _, required := range p.required {
		script += checkGuard("command -v", required)
	}
	for _, required := range p.scripts {
		script += checkGuard("test -e", required)
	}
	p.files[filepath.Join(agents.BinDir, name)] = shellScript(script + p.agent.Launch + `exec "$program" "$@"`)
	return nil
}

// checkGuard is the launcher's line that looks for what a guard hook runs.
func checkGuard(test, required string) string {
	complaint := fmt.Sprintf("supervisor: a guard hook runs %q, which the unit lacks, so it would let everything through; install or mount it", required)
	return fmt.Sprintf("%s %s >/dev/null || { printf '%%s\\n' %s >&2; exit 125; }\n", test, text.Quote(required), text.Quote(complaint))
}

// addInstallation mounts a program of the host's, given by name or path, and returns its path in the unit.
func (p *planner) addInstallation(named string) (string, bool) {
	path, k, found := toolchains.Program(p.site, named)
	p.addInstalled(k)
	for _, dir := range k.Path {
		if !slices.Contains(p.Path, dir) {
			p.Path = append(p.Path, dir)
		}
	}
	return path, found
}

// addInstalled takes all that a program needs, but for its place on the PATH.
func (p *planner) addInstalled(k kit.Kit) {
	for _, m := range k.Mounts {
		if !kit.Covered(p.Mounts, m.Target) {
			p.mount(m.Source, m.Target, false)
		}
	}
	p.Add(kit.Kit{Env: k.Env, Links: k.Links})
}

func shellScript(lines string) file {
	return file{content: []byte("#!/bin/sh\n" + lines + "\n"), mode: 0o755}
}
