package preset

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/toolchains"
	"agent-supervisor/supervisor/internal/why"
)

// searchPath finds an image's own program, passing over the launcher.
const searchPath = `program=$(IFS=:; set -f; for dir in $PATH; do
	if [ "$dir" != %[1]s ] && [ -x "$dir/%[2]s" ]; then echo "$dir/%[2]s"; break; fi
done)
[ -n "$program" ] || { echo "supervisor: the image has no %[2]s on its PATH; install it there" >&2; exit 127; }
`

// addLauncher makes the agent's name run it through a script, however it is called.
func (p *planner) addLauncher() error {
	p.files[agents.RulesFile] = file{content: []byte(why.Rules(p.site.Policy)), mode: 0o644}
	name, command := p.agent.Program, p.site.Policy.Command
	program, isAgent := name, isCommand(p.agent, p.site.Policy)
	if _, ownPath := p.site.Policy.Env["PATH"]; isAgent && (command[0] != name || ownPath) {
		program, p.Command = command[0], append([]string{filepath.Join(agents.BinDir, name)}, command[1:]...)
	}
	if p.site.Policy.Image == policy.HostImage {
		path, found := p.addInstallation(program)
		if !found && isAgent {
			return fmt.Errorf("%s is not installed, or not on your PATH; install it with %q", program, p.agent.Install)
		} else if !found {
			return nil
		}
		program = path
	}
	script := "program=" + text.Quote(program) + "\n"
	if !strings.Contains(program, "/") {
		script = fmt.Sprintf(searchPath, agents.BinDir, program)
	}
	for _, required := range p.required {
		complaint := fmt.Sprintf("supervisor: a guard hook runs %q, which the unit lacks, so it would let everything through; install or mount it", required)
		script += fmt.Sprintf("command -v %s >/dev/null || { printf '%%s\\n' %s >&2; exit 125; }\n", text.Quote(required), text.Quote(complaint))
	}
	p.files[filepath.Join(agents.BinDir, name)] = shellScript(script + p.agent.Launch + `exec "$program" "$@"`)
	return nil
}

// addInstallation mounts a program of the host's, given by name or path, and returns its path in the unit.
func (p *planner) addInstallation(named string) (string, bool) {
	path, k, found := toolchains.Program(p.site, named)
	for _, m := range k.Mounts {
		if !kit.Covered(p.Mounts, m.Target) {
			p.mount(m.Source, m.Target, false)
		}
	}
	for _, dir := range k.Path {
		if !slices.Contains(p.Path, dir) {
			p.Path = append(p.Path, dir)
		}
	}
	maps.Copy(p.Env, k.Env)
	return path, found
}

func shellScript(lines string) file {
	return file{content: []byte("#!/bin/sh\n" + lines + "\n"), mode: 0o755}
}
