package preset

import (
	"strings"

	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/why"
)

// opencodePlugin stands in for the hooks that opencode lacks. No plugin hears of
// a tool that failed, so it asks before each request and adds to the system prompt.
const opencodePlugin = `import { execFileSync } from "node:child_process"

export const Supervisor = async () => ({
	"experimental.chat.system.transform": async (_, output) => {
		output.system.push(execFileSync("` + why.Program + `", ["why"], { encoding: "utf8" }))
	},
})
`

// opencodeLaunch moves its undo snapshots off the host's disk, where git settings such as theirs are refused.
const opencodeLaunch = `mkdir -p "$HOME/.cache/snapshot" && ln -sfn "$HOME/.cache/snapshot" "$HOME/.local/share/opencode/snapshot"
`

func opencode() agent {
	const data = "~/.local/share/opencode/"
	return agent{
		program: "opencode", install: "npm install -g opencode-ai", home: ".config/opencode",
		others: []string{data, "~/.agents"}, hooked: true, launch: opencodeLaunch,
		env: map[string]string{
			"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
			"OPENCODE_DB": policy.UnitHome + data[1:] + "history/opencode.db",
		},
		seeded: strings.Fields(`*.md tui.json agent agents command commands plugin plugins skill skills tool tools themes
			package.json package-lock.json node_modules ~/.agents/skills`),
		files: map[string]string{
			"plugins/supervisor.js": opencodePlugin,
			// Without these it tries to install its plugin library at each start.
			"node_modules/.keep": "",
			"package-lock.json":  `{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}`,
		},
		settings: []settingsFile{{
			name: "opencode.json", from: []string{"config.json", "opencode.json", "opencode.jsonc", "/etc/opencode/opencode.json*"},
			defaults: `{"$schema": "https://opencode.ai/config.json"}`,
		}},
		project: []string{"opencode.json", "opencode.jsonc"},
		history: []string{data + "history/", data + "worktree/"},
		logins:  []string{data + "auth.json"},
	}
}
