package preset

import (
	"fmt"
	"strings"

	"agent-supervisor/supervisor/internal/why"
)

// copilotLaunch chooses how Copilot reaches a model. With a provider's base URL set, it does not use GitHub's.
const copilotLaunch = `if [ -n "$COPILOT_PROVIDER_API_KEY" ]; then
	export COPILOT_PROVIDER_BASE_URL="${COPILOT_PROVIDER_BASE_URL:-$COPILOT_PROVIDER_ROUTE}" COPILOT_OFFLINE="${COPILOT_OFFLINE:-true}"
fi
`

func copilot() agent {
	hooks := ""
	for _, event := range []string{"sessionStart", "subagentStart", "postToolUse", "postToolUseFailure"} {
		hooks += fmt.Sprintf(`%q: [{"type": "command", "bash": "%s why --hook %[1]s"}],`, event, why.Program)
	}
	return agent{
		program: "copilot", install: "npm install -g @github/copilot", home: ".copilot", homeEnv: "COPILOT_HOME",
		others: []string{"~/.agents"}, hooked: true, launch: copilotLaunch,
		env:         map[string]string{"COPILOT_AUTO_UPDATE": "false"},
		inherited:   strings.Fields(`COPILOT_MODEL COPILOT_PROVIDER_TYPE COPILOT_PROVIDER_WIRE_API COPILOT_PROVIDER_MODEL_ID COPILOT_PROVIDER_WIRE_MODEL`),
		providerEnv: "COPILOT_PROVIDER_BASE_URL",
		seeded:      strings.Fields(`*.md instructions agents hooks skills installed-plugins lsp-config.json ~/.agents/skills`),
		settings: []settingsFile{
			{name: "hooks/*.json"},
			{name: "hooks/supervisor.json", defaults: `{"version": 1, "hooks": {` + hooks + `}}`},
			{name: "mcp-config.json"},
			{name: "permissions-config.json"},
			{name: "settings.json", defaults: "{}", shared: strings.Fields(`model effortLevel theme banner screenReader`)},
			// The rest is the host's login.
			{name: "config.json", defaults: "{}", only: []string{"trustedFolders", "installedPlugins"}, local: []string{"trustedFolders"}},
		},
		project: []string{".github/hooks/*.json", ".github/copilot/settings.json", ".mcp.json"},
		history: []string{"session-state/"},
		signIn:  "supervisor run copilot --secret COPILOT_GITHUB_TOKEN",
	}
}
