package preset

import "agent-supervisor/policy"

// aiderLaunch gives aider the routes as options, which it applies after a .env file has replaced its variables.
const aiderLaunch = `[ -z "$OPENAI_API_KEY" ] || set -- --set-env "OPENAI_API_KEY=$OPENAI_API_KEY" "$@"
[ -z "$OPENAI_API_BASE" ] || set -- --set-env "OPENAI_API_BASE=$OPENAI_API_BASE" "$@"
[ -z "$ANTHROPIC_API_KEY" ] || set -- --set-env "ANTHROPIC_API_KEY=$ANTHROPIC_API_KEY" "$@"
[ -z "$ANTHROPIC_API_BASE" ] || set -- --set-env "ANTHROPIC_API_BASE=$ANTHROPIC_API_BASE" "$@"
# It has no hooks, so it reads the rules from a file. The option would replace a list of the user's own.
grep -qs '^read:' .aider.conf.yml "$HOME/.aider.conf.yml" || [ -n "$AIDER_READ" ] || set -- --read ` + rulesFile + ` "$@"
`

func aider() agent {
	const home = policy.UnitHome + "/.aider"
	return agent{
		program: "aider", install: "uv tool install aider-chat", home: ".aider", launch: aiderLaunch,
		env: map[string]string{
			"AIDER_CHECK_UPDATE": "false", "AIDER_SHOW_RELEASE_NOTES": "false", "AIDER_ANALYTICS": "false",
			"LITELLM_LOCAL_MODEL_COST_MAP": "True", // or it downloads a price list
			// These three keep its own files out of the workspace.
			"AIDER_GITIGNORE":          "false",
			"AIDER_CHAT_HISTORY_FILE":  home + "/chat.history.md",
			"AIDER_INPUT_HISTORY_FILE": home + "/input.history",
		},
		inherited: []string{"AIDER_MODEL", "AIDER_WEAK_MODEL", "AIDER_EDITOR_MODEL"},
		settings:  []settingsFile{{name: "~/.aider.conf.yml"}},
		history:   []string{"chat.history.md", "input.history"},
	}
}
