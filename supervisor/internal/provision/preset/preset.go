package preset

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/why"
)

// agent is what a preset's program needs besides its workload, which is in package policy.
//
// A name in it is relative to the agent's directory, unless it starts with "~/" or "/".
// One that ends in a slash is a directory.
type agent struct {
	program string
	install string // the command that installs it
	home    string // its directory, relative to a home
	homeEnv string // the caller's variable that moves that
	// others are more directories that are made for each unit. One outside the home is read-only, unless launch writes there.
	others []string
	env    map[string]string
	// inherited are the caller's variables that choose a model, and hold no credential.
	inherited []string
	// envFor holds more variables, for a unit with a route to that upstream.
	envFor map[string]map[string]string
	// providerEnv is the caller's variable that says whose key they hold, where that could be anyone's.
	providerEnv string
	launch      string // shell lines that run before it
	// hooked says that its hook calls "supervisor why".
	hooked bool
	// news is a host that it tries once as it starts, whatever its settings say, unless an argument is among headless.
	news     string
	headless []string

	// seeded are the patterns of what is copied from the user's own.
	seeded []string
	// moved are more to copy, each to another name.
	moved map[string]string
	// files are written where the user has none.
	files    map[string]string
	settings []settingsFile
	// project lists the repository's settings files that can name hooks and servers.
	project []string

	// history lasts between the units of one workspace, but for the parts that are named in fresh.
	history, fresh []string
	// adopt finds one workspace's history among that of all, as version 0.1 stored it.
	adopt func(old fs.FS, workspace string) []string
	// logins last between all units.
	logins []string
	signIn string // how to get one
}

// settingsFile is a file of the user's that the unit gets once it has been vetted.
//
// A key in it is a dotted path, each part of which is a pattern.
type settingsFile struct {
	name string
	// from lists patterns of the files that are merged into it, later ones winning. It defaults to name.
	from []string
	// only, if set, lists all that is taken from those.
	only []string
	// adapt, if set, sees each of the user's files first, and may change what it says.
	adapt func(p *planner, host string, settings table)
	// dropped are keys that the unit's own arrangements replace.
	dropped []string
	// defaults lie under the user's settings and forced over them. withKey is forced if the caller has a key for a route.
	defaults, forced, withKey string
	// shared are the harmless choices that last between all units, and local those that last in one workspace.
	shared, local []string
	// recover, if set, adds to the settings that a unit left the choices that its agent could not save.
	recover func(settings table, home string)
}

func presets() map[string]agent {
	return map[string]agent{
		"aider": aider(), "claude-code": claudeCode(), "codex": codex(), "copilot": copilot(), "gemini": gemini(), "opencode": opencode(),
	}
}

func (a agent) isCommand(p *policy.Policy) bool {
	return len(p.Command) > 0 && filepath.Base(p.Command[0]) == a.program
}

// whyHooks is the "hooks" setting that calls "supervisor why" at each EVENT or EVENT:TOOL, in the form that most agents share.
func whyHooks(events ...string) string {
	hooks := ""
	for _, event := range events {
		event, tool, _ := strings.Cut(event, ":")
		hooks += fmt.Sprintf(`%q: [{"matcher": %q, "hooks": [{"type": "command", "command": "%s why --hook %[1]s"}]}],`, event, tool, why.Program)
	}
	return `"hooks": {` + hooks + `}`
}
