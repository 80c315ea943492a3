package agents

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const copilotWorkload = `
command: [copilot]
cache: true
network:
  allow:
    - api.github.com:443 # with a GitHub token, it looks up the account
    - "*.githubcopilot.com:443" # and then reaches its models here
  routes:
    provider: {upstream: "https://api.openai.com/v1", url_env: COPILOT_PROVIDER_ROUTE, key_env: COPILOT_PROVIDER_API_KEY}
`

// copilotLaunch chooses how Copilot reaches a model. With a provider's base URL set, it does not use GitHub's.
const copilotLaunch = `if [ -n "$COPILOT_PROVIDER_API_KEY" ]; then
	export COPILOT_PROVIDER_BASE_URL="${COPILOT_PROVIDER_BASE_URL:-${COPILOT_PROVIDER_ROUTE:-https://api.openai.com/v1}}"
	export COPILOT_OFFLINE="${COPILOT_OFFLINE:-true}"
fi
`

func copilotServices() []Service {
	const variable = "COPILOT_GITHUB_TOKEN"
	// Such a token often opens all of the user's repositories.
	token := []Variable{{Name: variable, Or: []string{"GH_TOKEN", "GITHUB_TOKEN"}, HostEnv: []string{"COPILOT_GH_HOST", "GH_HOST"}, Host: "github.com"}}
	login := Login{Name: "github", Env: variable}
	signIn := gitHubSignIn(login)
	signIn.Entry = "api.github.com"
	return []Service{
		openAIAPI("provider", Variable{Name: "COPILOT_PROVIDER_API_KEY"}),
		{
			Entry: "api.github.com", Hosts: []string{"api.github.com"}, Variables: token, Logins: []Login{login},
			Calls: `GET /user  GET /copilot_internal/user  GET /copilot_internal/managed_settings
			GET /copilot_internal/team_customizations  GET /copilot_internal/content_exclusion`,
			// Its own releases, and what it shows of the workspace's repository.
			Declined: `GET /repos/github/copilot-cli/releases/**  GET /repos/*/*  GET /repos/*/*/pulls  * /repos/*/*/copilot_internal/embeddings_index`,
		},
		{
			Entry: "*.githubcopilot.com", Hosts: []string{"*.githubcopilot.com"}, Model: true, Variables: token, Logins: []Login{login},
			Calls:    copilotCalls,
			Declined: `POST /telemetry  * /mcp/readonly  GET /agents/swe/custom-agents/**  GET /agents/swe/internal/memory/**`,
		},
		signIn,
	}
}

func copilot() Agent {
	hooks := ""
	for _, event := range []string{"sessionStart", "subagentStart", "postToolUse", "postToolUseFailure"} {
		hooks += fmt.Sprintf(`%q: [{"type": "command", "bash": "%s why --hook %[1]s"}],`, event, whyProgram)
	}
	return Agent{
		Name: "copilot",
		Protected: []string{
			".github/copilot-instructions.md", ".github/instructions", ".github/prompts", // its instructions
			".github/agents", ".github/skills", ".github/hooks", ".github/copilot", // what it runs
			".github/mcp.json", ".github/lsp.json", ".github/extensions", ".github/plugin", // its servers and extensions
			".github/chatmodes", ".github/allowed_models.txt",
		},
		Private:  []string{".copilot"},
		Steering: []string{"COPILOT_*URL", "COPILOT_*DIRS", "COPILOT_HOME", "COPILOT_ALLOW_ALL"},
		Plumbing: Plumbing{Chores: []string{`copilot --binary-version`, copilotSnapshot()}},
		Code: Code{
			InProject:   strings.Fields(`.github/hooks/*.json .github/copilot/settings*.json .github/mcp.json .github/lsp.json .github/agents/*.md`),
			OfUser:      strings.Fields(`settings.json config.json mcp-config.json lsp-config.json hooks/*.json`),
			CommandKeys: []string{"bash", "powershell", "exec"},
			FileKeys:    []string{"source.path"},
			RootEnv:     []string{"COPILOT_PROJECT_DIR"},
		},
		Vocabulary: Vocabulary{
			GuardEvents:    []string{"preToolUse", "permissionRequest"},
			ServerTables:   []string{"mcpServers"},
			VariableTables: []string{"env", "headers"},
		},
		Hook: Hook{Reply: copilotReply},
		Preset: Preset{
			Workload: copilotWorkload,
			Program:  "copilot", Install: "npm install -g @github/copilot", Home: ".copilot", HomeEnv: "COPILOT_HOME",
			Compiled: "@github/copilot-linux*/copilot", Caches: []string{"copilot"},
			Others: []string{"~/.agents"}, Hooked: true, Launch: copilotLaunch,
			Env:         map[string]string{"COPILOT_AUTO_UPDATE": "false"},
			Inherited:   strings.Fields(`COPILOT_MODEL COPILOT_PROVIDER_TYPE COPILOT_PROVIDER_WIRE_API COPILOT_PROVIDER_MODEL_ID COPILOT_PROVIDER_WIRE_MODEL`),
			ProviderEnv: "COPILOT_PROVIDER_BASE_URL",
			Copied:      strings.Fields(`*.md instructions agents hooks skills installed-plugins lsp-config.json ~/.agents/skills`),
			Settings: []SettingsFile{
				{Name: "hooks/*.json"},
				{Name: "hooks/supervisor.json", Defaults: `{"version": 1, "hooks": {` + hooks + `}}`},
				{Name: "mcp-config.json"},
				{Name: "permissions-config.json"},
				{
					Name: "settings.json", Shared: strings.Fields(`model effortLevel theme banner screenReader`),
					// It has no keychain, and the token that it stores is a dummy. GitHub's MCP server would use the real one.
					Forced: `{"storeTokenPlaintext": true, "disabledMcpServers": ["github-mcp-server"]}`,
				},
				// The rest is the host's login.
				{Name: "config.json", Defaults: "{}", Only: []string{"trustedFolders", "installedPlugins"}, Local: []string{"trustedFolders"}},
			},
			Project: []string{".github/hooks/*.json", ".github/copilot/settings.json", ".mcp.json"},
			History: []string{"session-state/"}, Transcripts: []string{"session-state/"}, Resumed: byID,
			SignIn:   "supervisor run copilot -- copilot login --device-code",
			Services: copilotServices(),
		},
	}
}

// copilotReply has nothing around the text. Only Copilot's events begin in lower case.
func copilotReply(c HookCall, text string) map[string]string {
	if strings.IndexFunc(c.Event, unicode.IsLower) != 0 {
		return nil
	}
	return map[string]string{"additionalContext": text}
}

// copilotSnapshot is the pattern of the script with which it reads a login shell's variables.
func copilotSnapshot() string {
	const rest = `'; if ! command env -0 2>/dev/null; then for __copilot_k in $(compgen -e); do printf '%s=%s\0' "$__copilot_k" "${!__copilot_k}"; done; fi`
	return `sh -c printf %s '__copilot_login_env_snapshot_\w+` + regexp.QuoteMeta(rest)
}
