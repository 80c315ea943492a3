package agents

const aiderWorkload = `
command: [aider]
cache: true
protect: [.env] # it loads that as options, which can name commands to run
network:
  routes:
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_API_BASE, key_env: OPENAI_API_KEY}
    anthropic: {upstream: "https://api.anthropic.com", url_env: ANTHROPIC_API_BASE, key_env: ANTHROPIC_API_KEY, header: x-api-key}
`

// aiderLaunch gives aider its dummies and any base URLs as options, which it applies after a .env file has replaced its variables.
const aiderLaunch = `[ -z "$OPENAI_API_KEY" ] || set -- --set-env "OPENAI_API_KEY=$OPENAI_API_KEY" "$@"
[ -z "$OPENAI_API_BASE" ] || set -- --set-env "OPENAI_API_BASE=$OPENAI_API_BASE" "$@"
[ -z "$ANTHROPIC_API_KEY" ] || set -- --set-env "ANTHROPIC_API_KEY=$ANTHROPIC_API_KEY" "$@"
[ -z "$ANTHROPIC_API_BASE" ] || set -- --set-env "ANTHROPIC_API_BASE=$ANTHROPIC_API_BASE" "$@"
# It has no hooks, so it reads the rules from a file. The option would replace a list of the user's own.
grep -qs '^read:' .aider.conf.yml "$HOME/.aider.conf.yml" || [ -n "$AIDER_READ" ] || set -- --read ` + RulesFile + ` "$@"
`

func aider() Agent {
	const home = "~/.aider"
	return Agent{
		Name:      "aider",
		Protected: []string{".aider.conf.yml", ".aider.model.settings.yml", ".aider.model.metadata.json", ".aiderignore"},
		Steering:  []string{"AIDER_*", "{OPENAI,ANTHROPIC,AZURE,GEMINI,DEEPSEEK,OPENROUTER,OLLAMA,GROQ,XAI,MISTRAL,LM_STUDIO}_API_BASE", "OPENAI_BASE_URL"},
		Plumbing:  Plumbing{Chores: []string{`grep -qs \^read: \.aider\.conf\.yml /home/unit/\.aider\.conf\.yml`, `git version`}},
		Code: Code{
			InProject:   []string{".aider.conf.yml"},
			OfUser:      []string{"~/.aider.conf.yml"},
			CommandKeys: []string{"lint-cmd", "test-cmd", "editor", "notifications-command"},
			FileKeys:    []string{"read", "load", "model-settings-file", "model-metadata-file", "aiderignore"},
		},
		Signs:      []string{".aider.conf.yml"},
		Drafted:    []string{".aider.conf.yml"},
		Vocabulary: Vocabulary{VariableTables: []string{"set-env", "api-key"}},
		Preset: Preset{
			Workload: aiderWorkload,
			Program:  "aider", Install: "uv tool install aider-chat", Home: ".aider", Launch: aiderLaunch,
			Env: map[string]string{
				"AIDER_CHECK_UPDATE": "false", "AIDER_SHOW_RELEASE_NOTES": "false", "AIDER_ANALYTICS": "false",
				"LITELLM_LOCAL_MODEL_COST_MAP": "True", // or it downloads a price list
				// These three keep its own files out of the workspace.
				"AIDER_GITIGNORE":          "false",
				"AIDER_CHAT_HISTORY_FILE":  home + "/chat.history.md",
				"AIDER_INPUT_HISTORY_FILE": home + "/input.history",
			},
			Inherited: []string{"AIDER_MODEL", "AIDER_WEAK_MODEL", "AIDER_EDITOR_MODEL"},
			Settings:  []SettingsFile{{Name: "~/.aider.conf.yml"}},
			History:   []string{"chat.history.md", "input.history"}, Transcripts: []string{"chat.history.md"},
			Services: []Service{openAIAPI("openai", Variable{Name: "OPENAI_API_KEY"}), anthropicAPI()},
		},
	}
}
