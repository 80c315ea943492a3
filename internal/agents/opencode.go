package agents

import "strings"

const opencodeWorkload = `
command: [opencode]
cache: true
network:
  allow:
    - auth.openai.com:443 # signing in to ChatGPT, and refreshing the login
    - chatgpt.com:443 # that login's models
    - api.githubcopilot.com:443 # those of a Copilot login
  routes:
    anthropic: {upstream: "https://api.anthropic.com/v1", url_env: ANTHROPIC_BASE_URL, key_env: ANTHROPIC_API_KEY, header: x-api-key}
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_BASE_URL, key_env: OPENAI_API_KEY}
`

// opencodePlugin stands in for the hooks that opencode lacks. No plugin hears of
// a tool that failed, so it asks before each request and adds to the system prompt.
const opencodePlugin = `import { execFileSync } from "node:child_process"

export const Supervisor = async () => ({
	"experimental.chat.system.transform": async (_, output) => {
		output.system.push(execFileSync("` + whyProgram + `", ["why"], { encoding: "utf8" }))
	},
})
`

// opencodeLaunch moves its undo snapshots off the host's disk, where git settings such as theirs are refused.
const opencodeLaunch = `mkdir -p "$HOME/.snapshot" && ln -sfn "$HOME/.snapshot" "$HOME/.local/share/opencode/snapshot"
`

func opencodeServices(file string) []Service {
	chatGPT := Login{Name: "chatgpt", File: file, Access: "openai.access", Refresh: "openai.refresh"}
	gitHub := Login{Name: "github", File: file, Access: "github-copilot.access", Refresh: "github-copilot.refresh"}
	const copilot = "api.githubcopilot.com"
	signIn := gitHubSignIn(gitHub)
	signIn.Entry = copilot
	return []Service{
		anthropicAPI(Login{Name: "anthropic", File: file, Access: "anthropic.key"}),
		openAIAPI("openai", Variable{Name: "OPENAI_API_KEY"}, Login{Name: "openai", File: file, Access: "openai.key"}),
		{Entry: "chatgpt.com", Hosts: []string{"chatgpt.com"}, Model: true, Calls: chatGPTCalls, Logins: []Login{chatGPT}},
		{Entry: copilot, Hosts: []string{copilot}, Model: true, Calls: copilotCalls, Logins: []Login{gitHub}},
		openAISignIn(chatGPT), signIn,
	}
}

func opencode() Agent {
	const data = "~/.local/share/opencode/"
	return Agent{
		Name:      "opencode",
		Protected: []string{"**/opencode.json", "**/opencode.jsonc", "**/.opencode", "tui.json", "tui.jsonc", "CONTEXT.md"},
		Steering:  []string{"OPENCODE_CONFIG*", "OPENCODE_TUI_CONFIG", "OPENCODE_PERMISSION", "OPENCODE_*_URL", "OPENCODE_*_PATH", "OPENCODE_AUTO_SHARE"},
		Plumbing: Plumbing{Chores: []string{
			`mkdir -p /home/unit/\.snapshot`, `ln -sfn /home/unit/\.snapshot /home/unit/\.local/share/opencode/snapshot`,
			// It keeps a snapshot of each step, in a repository of its own.
			`git (init|write-tree|add --all --sparse --pathspec-from-file=- --pathspec-file-nul|gc --prune=\S+)`,
			`git config (core\.(autocrlf|longpaths|symlinks|fsmonitor|untrackedCache)|feature\.manyFiles|index\.\w+) (true|false|\d)`,
		}},
		Code: Code{
			InProject: strings.Fields(`opencode.json opencode.jsonc tui.json tui.jsonc .opencode/*.json*`),
			OfUser:    []string{"*.json*", "/etc/opencode/*.json*"},
			FileKeys:  []string{"plugin", "instructions", "skills.paths"},
		},
		Private:    []string{".local/share/opencode"},
		Vocabulary: Vocabulary{ServerTables: []string{"mcp"}, VariableTables: []string{"environment", "headers"}},
		Preset: Preset{
			Workload: opencodeWorkload,
			Program:  "opencode", Install: "npm install -g opencode-ai", Home: ".config/opencode",
			Compiled: "opencode-linux-*/bin/opencode", Caches: []string{"opencode"},
			Others: []string{data, "~/.agents"}, Hooked: true, Launch: opencodeLaunch,
			Env: map[string]string{
				"OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
				"OPENCODE_DB": data + "history/opencode.db",
			},
			Copied: strings.Fields(`*.md tui.json agent agents command commands plugin plugins skill skills tool tools themes
			package.json package-lock.json node_modules ~/.agents/skills`),
			Files: map[string]string{
				"plugins/supervisor.js": opencodePlugin,
				// Without these it tries to install its plugin library at each start.
				"node_modules/.keep": "",
				"package-lock.json":  `{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}`,
			},
			Settings: []SettingsFile{{
				Name: "opencode.json", From: []string{"config.json", "opencode.json", "opencode.jsonc", "/etc/opencode/opencode.json*"},
				Defaults: `{"$schema": "https://opencode.ai/config.json"}`,
			}},
			Project: []string{"opencode.json", "opencode.jsonc"},
			History: []string{data + "history/", data + "worktree/"}, Transcripts: []string{data + "history/"},
			LoginFiles: []string{data + "auth.json"},
			Services:   opencodeServices(data + "auth.json"),
		},
	}
}
