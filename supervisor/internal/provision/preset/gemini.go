package preset

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

func gemini() agent {
	return agent{
		program: "gemini", install: "npm install -g @google/gemini-cli", home: ".gemini",
		others: []string{"~/.agents"}, hooked: true,
		env:       map[string]string{"GEMINI_SANDBOX": "false", "NO_BROWSER": "true"},
		inherited: []string{"GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT", "GEMINI_CLI_TRUST_WORKSPACE"},
		// It reads system policies only if root owns them.
		moved: map[string]string{"/etc/gemini-cli/policies": "policies"},
		seeded: strings.Fields(`*.md keybindings.json hooks agents commands policies skills extensions
			trusted_hooks.json mcp-server-enablement.json ~/.agents/skills`),
		settings: []settingsFile{
			{
				// All in one file, because it reads system settings only if root owns them.
				name: "settings.json", from: []string{"/etc/gemini-cli/system-defaults.json", "settings.json", "/etc/gemini-cli/settings.json"},
				dropped:  []string{"tools.sandbox", "telemetry"},
				defaults: "{" + whyHooks("SessionStart", "AfterTool") + "}",
				forced: `{"general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
					"privacy": {"usageStatisticsEnabled": false}, "security": {"toolSandboxing": false}}`,
				// Given a base URL, it no longer infers this from the key.
				withKey: `{"security": {"auth": {"selectedType": "gemini-api-key"}}}`,
				shared:  strings.Fields(`model.name ui.theme ui.hideTips ui.hideBanner general.vimMode security.auth.selectedType ide.hasSeenNudge`),
			},
			{name: "trustedFolders.json", defaults: "{}", local: []string{"*"}},
		},
		project: []string{".gemini/settings.json"},
		history: []string{"tmp/"},
		fresh:   []string{"tmp/bin/"}, // it runs the ripgrep that it finds there
		adopt:   geminiHistory,
		logins:  []string{"oauth_creds.json", "gemini-credentials.json", "google_accounts.json"},
		signIn:  "supervisor run gemini --allow-host www.googleapis.com",
	}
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
