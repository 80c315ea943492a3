package agents

import "agent-supervisor/policy"

// agent is what a preset's program needs besides its workload, which is in
// package policy.
type agent struct {
	program string
	install string // the command that installs it
	home    string // its state directory, relative to a home
	env     map[string]string
	files   map[string]string // read-only, by their path in the unit
	launch  string            // shell lines that run before it
	workDir string            // a directory of the unit's own, for launch to write in
	fresh   []freshEntry
	// settings last between units, but for the keys that run or redirect something.
	settings []settingsFile
	logins   []string // files that hold a login
	signIn   string   // how to get one
}

// freshEntry is a file or directory of the state that each unit gets anew.
type freshEntry struct {
	name string // ends in a slash if it is a directory
	// seeded entries start as a copy of the caller's own. The others may hold credentials.
	seeded bool
}

type settingsFile struct {
	name    string
	forced  string   // settings that every unit starts with
	withKey string   // more of them, if the caller has a key for a route
	dropped []string // dotted keys, in which * is any key
	seeded  []string // top-level keys, which are set to the caller's own
}

func presets() map[string]agent {
	return map[string]agent{"aider": aider(), "claude-code": claudeCode(), "codex": codex(), "gemini": gemini()}
}

func codex() agent {
	return agent{
		program: "codex", install: "npm install -g @openai/codex", home: ".codex",
		env: map[string]string{"CODEX_HOME": policy.UnitHome + "/.codex"},
		// Codex takes its base URL only from its configuration, and which one
		// depends on how it is signed in.
		workDir: "/etc/codex",
		launch: `{
	echo 'sandbox_mode = "danger-full-access"'
	echo 'check_for_update_on_startup = false'
	echo 'cli_auth_credentials_store = "file"'
	echo 'analytics.enabled = false'
	echo 'features.daemon_auto_start = false' # it would copy all of Codex for each unit
	echo 'features.plugins = false'           # it would fetch a catalog from GitHub
	if [ -z "$OPENAI_BASE_URL" ]; then
		:
	elif grep -qs '"refresh_token"' "$CODEX_HOME/auth.json" || { [ -z "$OPENAI_API_KEY" ] && [ ! -e "$CODEX_HOME/auth.json" ]; }; then
		echo "openai_base_url = '$CHATGPT_CODEX_URL'"
	elif [ -n "$OPENAI_API_KEY" ]; then
		echo 'model_provider = "supervisor"'
		echo "model_providers.supervisor = {name = 'OpenAI', base_url = '$OPENAI_BASE_URL', env_key = 'OPENAI_API_KEY'}"
	else
		echo "openai_base_url = '$OPENAI_BASE_URL'"
	fi
} > /etc/codex/draft.$$ && mv /etc/codex/draft.$$ /etc/codex/config.toml || exit 126
`,
		fresh: []freshEntry{
			{"AGENTS.md", true}, {"AGENTS.override.md", true}, {"hooks.json", true}, {"hooks/", true},
			{"agents/", true}, {"prompts/", true}, {"rules/", true}, {"skills/", true},
			{".env", false}, {"plugins/", false}, {"packages/", false}, {"shell_snapshots/", false}, {"tmp/", false},
			// Through a shared socket, one unit's Codex would run commands in another unit.
			{"app-server-control/", false}, {"app-server-daemon/", false},
		},
		settings: []settingsFile{{name: "config.toml", dropped: []string{
			"hooks", "notify", "mcp_servers", "plugins", "marketplaces", "agents", "skills", "shell_environment_policy", "otel",
			"instructions", "developer_instructions", "model_instructions_file", "model_catalog_json", "compact_prompt",
			"experimental_compact_prompt_file", "project_doc_fallback_filenames", "project_doc_max_bytes", "profile", "profiles",
			"model_provider", "model_providers", "openai_base_url", "chatgpt_base_url", "sandbox_mode", "default_permissions",
		}}},
		logins: []string{"auth.json"},
		signIn: "supervisor run codex -- codex login --device-auth",
	}
}

func claudeCode() agent {
	return agent{
		program: "claude", install: "npm install -g @anthropic-ai/claude-code", home: ".claude",
		env: map[string]string{
			"CLAUDE_CONFIG_DIR":                                    policy.UnitHome + "/.claude", // moves .claude.json there too
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC":             "1",                          // updates and telemetry
			"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
			"IS_SANDBOX": "1", // lets root skip its permission prompts
		},
		files: map[string]string{"/etc/claude-code/managed-settings.json": `{"sandbox": {"enabled": false}}`},
		fresh: []freshEntry{
			{"CLAUDE.md", true}, {"hooks/", true}, {"agents/", true}, {"commands/", true},
			{"output-styles/", true}, {"rules/", true}, {"skills/", true},
			{"plugins/", false}, {"shell-snapshots/", false}, {"session-env/", false},
			{"sessions/", false}, {"daemon/", false}, // its running processes, by ids that mean nothing in another unit
		},
		settings: []settingsFile{
			{name: "settings.json", seeded: []string{"hooks"}, dropped: []string{
				"env", "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper", "statusLine",
				"fileSuggestion", "enabledPlugins", "extraKnownMarketplaces", "disableAllHooks", "claudeMdExcludes",
			}},
			// Its first-start screens end it if they cannot reach the API without the route.
			{name: ".claude.json", forced: `{"hasCompletedOnboarding": true}`, dropped: []string{"env", "mcpServers", "projects.*.mcpServers"}},
		},
		logins: []string{".credentials.json"},
		signIn: "supervisor run claude-code --allow-host api.anthropic.com -- claude auth login",
	}
}

func gemini() agent {
	return agent{
		program: "gemini", install: "npm install -g @google/gemini-cli", home: ".gemini",
		env: map[string]string{"GEMINI_SANDBOX": "false", "NO_BROWSER": "true"},
		fresh: []freshEntry{
			{"GEMINI.md", true}, {"hooks/", true}, {"agents/", true}, {"commands/", true}, {"policies/", true}, {"skills/", true},
			{".env", false}, {"extensions/", false}, {"bin/", false},
		},
		settings: []settingsFile{{name: "settings.json", seeded: []string{"hooks"}, dropped: []string{
			"hooksConfig", "mcpServers", "mcp.serverCommand", "tools.discoveryCommand", "tools.callCommand", "context.fileName", "telemetry",
		},
			// Not in its system settings, which it reads only if root owns them.
			forced: `{"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
				"privacy": {"usageStatisticsEnabled": false}, "security": {"toolSandboxing": false}}`,
			// Given a base URL, it no longer infers this from the key.
			withKey: `{"security": {"auth": {"selectedType": "gemini-api-key"}}}`,
		}},
		logins: []string{"oauth_creds.json", "gemini-credentials.json"},
		signIn: "supervisor run gemini --allow-host www.googleapis.com",
	}
}

func aider() agent {
	const home = policy.UnitHome + "/.aider"
	return agent{
		program: "aider", install: "uv tool install aider-chat", home: ".aider",
		env: map[string]string{
			"AIDER_CHECK_UPDATE": "false", "AIDER_SHOW_RELEASE_NOTES": "false", "AIDER_ANALYTICS": "false",
			"LITELLM_LOCAL_MODEL_COST_MAP": "True", // or it downloads a price list
			// These three keep its own files out of the workspace.
			"AIDER_GITIGNORE":          "false",
			"AIDER_CHAT_HISTORY_FILE":  home + "/chat.history.md",
			"AIDER_INPUT_HISTORY_FILE": home + "/input.history",
		},
		fresh: []freshEntry{{"oauth-keys.env", false}}, // it sets any variable, and so any option
	}
}
