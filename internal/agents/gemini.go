package agents

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/text"
)

const geminiWorkload = `
command: [gemini]
cache: true
network:
  allow:
    - oauth2.googleapis.com:443 # signing in, and refreshing the login
  routes:
    gemini: {upstream: "https://generativelanguage.googleapis.com", url_env: GOOGLE_GEMINI_BASE_URL, key_env: GEMINI_API_KEY, header: x-goog-api-key}
    code-assist: {upstream: "https://cloudcode-pa.googleapis.com", url_env: CODE_ASSIST_ENDPOINT}
`

func geminiServices() []Service {
	// Its token opens all of the user's Google Cloud.
	google := []Login{{Name: "google", File: "oauth_creds.json", Access: "access_token", Refresh: "refresh_token", Identity: "id_token"}}
	const entry = "oauth2.googleapis.com"
	return []Service{
		{
			Route: "gemini", Hosts: []string{"generativelanguage.googleapis.com"}, Model: true, Variables: []Variable{{Name: "GEMINI_API_KEY"}},
			Calls: `POST /*/models/*:generateContent  POST /*/models/*:streamGenerateContent  POST /*/models/*:countTokens
			POST /*/models/*:embedContent  POST /*/models/*:batchEmbedContents  GET /*/models  GET /*/models/*`,
		},
		{
			Route: "code-assist", Hosts: []string{"cloudcode-pa.googleapis.com"}, Model: true, Logins: google,
			Calls: `POST /v1internal:generateContent  POST /v1internal:streamGenerateContent  POST /v1internal:countTokens
			POST /v1internal:loadCodeAssist  POST /v1internal:onboardUser  GET /v1internal/operations/**  POST /v1internal:retrieveUserQuota
			POST /v1internal:listExperiments  POST /v1internal:fetchAdminControls  GET /v1internal:getCodeAssistGlobalUserSetting`,
			Declined: `POST /v1internal:recordCodeAssistMetrics`,
		},
		{Entry: entry, Hosts: []string{entry}, Logins: google, Calls: `POST /tokeninfo`, Token: "/token"},
		{Entry: entry, Hosts: []string{"www.googleapis.com"}, Logins: google, Calls: `GET /oauth2/v2/userinfo`},
	}
}

func gemini() Agent {
	return Agent{
		Name:      "gemini",
		Protected: []string{"**/.gemini", ".geminiignore"},
		Worktrees: ".gemini/worktrees",
		Importers: []string{"GEMINI.md", ".gemini/GEMINI.md"},
		Signs:     []string{".gemini", "GEMINI.md"},
		Private:   []string{".gemini"},
		Steering: strings.Fields(`GEMINI_CLI_* GEMINI_SANDBOX* GEMINI_*SYSTEM_MD GEMINI_PROMPT_* GEMINI_TELEMETRY_* GEMINI_EXP GEMINI_*_FILE GEMINI_*_DIR
		GOOGLE_*_BASE_URL GOOGLE_CLOUD_UNIVERSE_DOMAIN CODE_ASSIST_* SANDBOX SANDBOX_FLAGS SANDBOX_MOUNTS SANDBOX_ENV SANDBOX_PORTS BUILD_SANDBOX
		SEATBELT_PROFILE GCE_METADATA_* CLOUDSDK_CONFIG OAUTH_CALLBACK_HOST GRPC_DEFAULT_SSL_ROOTS_FILE_PATH`),
		Plumbing: Plumbing{Unwrap: geminiUnwrap},
		Code: Code{
			InProject:   []string{".gemini/settings.json", ".gemini/agents/*.md"},
			OfUser:      []string{"settings.json", "/etc/gemini-cli/*.json"},
			CommandKeys: []string{"discoveryCommand", "callCommand", "serverCommand", "binaryPath"},
			FileKeys:    []string{"context.fileName", "policyPaths", "adminPolicyPaths", "customIgnoreFilePaths"},
			RootEnv:     []string{"GEMINI_PROJECT_DIR", "GEMINI_CWD"},
		},
		Vocabulary: Vocabulary{
			GuardEvents:    []string{"BeforeTool", "BeforeAgent", "BeforeModel"},
			ServerTables:   []string{"mcpServers"},
			VariableTables: []string{"env", "headers"},
			Clouds:         []string{"GOOGLE_GENAI_USE_VERTEXAI"},
		},
		Hook: Hook{Reply: geminiReply},
		Preset: Preset{
			Workload: geminiWorkload,
			Program:  "gemini", Install: "npm install -g @google/gemini-cli", Home: ".gemini",
			Others: []string{"~/.agents"}, Hooked: true,
			Env:       map[string]string{"GEMINI_SANDBOX": "false", "NO_BROWSER": "true"},
			Inherited: []string{"GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT", "GEMINI_CLI_TRUST_WORKSPACE"},
			// It reads system policies only if root owns them.
			Moved: map[string]string{"/etc/gemini-cli/policies": "policies"},
			Copied: strings.Fields(`*.md keybindings.json hooks agents commands policies skills extensions
			trusted_hooks.json mcp-server-enablement.json ~/.agents/skills`),
			Settings: []SettingsFile{
				{
					// All in one file, because it reads system settings only if root owns them.
					Name: "settings.json", From: []string{"/etc/gemini-cli/system-defaults.json", "settings.json", "/etc/gemini-cli/settings.json"},
					Dropped:  []string{"tools.sandbox", "telemetry"},
					Defaults: "{" + whyHooks("SessionStart", "AfterTool") + "}",
					Forced: `{"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
					"privacy": {"usageStatisticsEnabled": false}, "security": {"toolSandboxing": false}}`,
					// Given a base URL, it no longer infers this from the key.
					WithKey: `{"security": {"auth": {"selectedType": "gemini-api-key"}}}`,
					Shared:  strings.Fields(`model.name ui.theme ui.hideTips ui.hideBanner general.vimMode security.auth.selectedType ide.hasSeenNudge`),
				},
				{Name: "trustedFolders.json", Defaults: "{}", Local: []string{"*"}},
			},
			Project:    []string{".gemini/settings.json"},
			History:    []string{"tmp/"},
			Fresh:      []string{"tmp/bin/"}, // it runs the ripgrep that it finds there
			OldHistory: geminiHistory, Transcripts: []string{"tmp/"},
			LoginFiles: []string{"oauth_creds.json", "gemini-credentials.json", "google_accounts.json"},
			SignIn:     "supervisor run gemini",
			Services:   geminiServices(),
		},
	}
}

// geminiReply replaces the error of a tool that failed, since Gemini passes on nothing else then.
func geminiReply(c HookCall, text string) map[string]string {
	if c.Event != "AfterTool" || c.Response.Error.Message == "" {
		return nil
	}
	return map[string]string{"decision": "deny", "reason": c.Response.Error.Message + "\n" + text}
}

func geminiHistory(old fs.FS, workspace string) []string {
	var found []string
	marks, _ := fs.Glob(old, "tmp/*/.project_root")
	for _, mark := range marks {
		if slices.Contains(slices.Collect(lines(old, mark)), workspace) {
			found = append(found, path.Dir(mark))
		}
	}
	return found
}

var geminiWrapperStart = text.Regexp(`^shopt -u [a-z ]+; _bgpids_file=/tmp/gemini-shell-\w+/bgpids\.tmp\n\(\n  trap 'jobs -p > "\$_bgpids_file"' EXIT\n`)

func geminiUnwrap(script string) (string, bool) {
	start := geminiWrapperStart().FindString(script)
	command, ends := strings.CutSuffix(script[len(start):], "\n)\n__code=$?\nexit $__code")
	return command, start != "" && (ends || wasCut(script))
}
