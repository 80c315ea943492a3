package preset

import (
	"encoding/json"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"agent-supervisor/policy"
)

// approvalsLog is Claude Code's debug log, in its directory.
const approvalsLog = "approvals.txt"

// claudeLaunch turns that log on where there is someone to answer "don't ask again". Claude Code would save the
// answer in the workspace, where the agent on the host would obey it. That is refused, and only the log has the rule.
const claudeLaunch = `[ ! -t 0 ] || export DEBUG_SDK=1 CLAUDE_CODE_DEBUG_LOGS_DIR="$CLAUDE_CONFIG_DIR/` + approvalsLog + `"
`

func claudeCode() agent {
	return agent{
		program: "claude", install: "npm install -g @anthropic-ai/claude-code", home: ".claude", homeEnv: "CLAUDE_CONFIG_DIR",
		others: []string{"/etc/claude-code"}, hooked: true, launch: claudeLaunch,
		env: map[string]string{
			"CLAUDE_CONFIG_DIR":                                    policy.UnitHome + "/.claude", // moves .claude.json there too
			"CLAUDE_SECURESTORAGE_CONFIG_DIR":                      loginDir,
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC":             "1", // updates and telemetry
			"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
			"IS_SANDBOX": "1", // lets root skip its permission prompts
		},
		inherited: strings.Fields(`ANTHROPIC_MODEL ANTHROPIC_DEFAULT_OPUS_MODEL ANTHROPIC_DEFAULT_SONNET_MODEL ANTHROPIC_DEFAULT_HAIKU_MODEL
			CLAUDE_CODE_SUBAGENT_MODEL CLAUDE_CODE_EFFORT_LEVEL ENABLE_TOOL_SEARCH`),
		// It turns tool search off for any base URL but its own, though a route passes requests on as they are.
		envFor: map[string]map[string]string{"https://api.anthropic.com": {"ENABLE_TOOL_SEARCH": "true"}},
		seeded: strings.Fields(`*.md keybindings.json hooks agents commands output-styles rules skills themes workflows
			plugins/installed_plugins.json plugins/known_marketplaces.json plugins/cache plugins/marketplaces /etc/claude-code/CLAUDE.md`),
		settings: []settingsFile{
			{
				name: "/etc/claude-code/managed-settings.json",
				from: []string{"/etc/claude-code/managed-settings.json", "/etc/claude-code/managed-settings.d/*.json"},
				// The preflight asks the model's host directly, which only the route reaches. The allow list does its job.
				defaults: `{"sandbox": {"enabled": false}, "skipWebFetchPreflight": true, ` +
					whyHooks("SessionStart", "SubagentStart", "PostToolUse", "PostToolUseFailure") + `}`,
			},
			{name: "/etc/claude-code/managed-mcp.json"},
			{
				name: "settings.json", defaults: "{}",
				shared: strings.Fields(`model effortLevel theme editorMode verbose language alwaysThinkingEnabled autoCompactEnabled
					spinnerTipsEnabled prefersReducedMotion showTurnDuration tui skipDangerousModePermissionPrompt`),
				local: []string{"permissions.allow"}, recover: claudeApprovals,
			},
			{
				name: ".claude.json", from: []string{"~/.claude.json", ".claude.json"},
				// The rest is the host's login, and what it knows of other repositories.
				only: strings.Fields(`theme editorMode hasSeen* hasShown* hasReset* *Dismissed migrationVersion mcpServers
 projects.*.mcpServers projects.*.hasTrustDialogAccepted projects.*.allowedTools
					projects.*.enabledMcpjsonServers projects.*.disabledMcpjsonServers projects.*.disabledMcpServers`),
				// Its first-start screens end it if they cannot reach the API without the route.
				forced: `{"hasCompletedOnboarding": true}`,
				shared: strings.Fields(`theme editorMode userID oauthAccount.* primaryApiKey customApiKeyResponses.* bypassPermissionsModeAccepted
					lastOnboardingVersion lastReleaseNotesSeen numStartups tipsHistory.* hasSeen* hasShown* hasReset* *Dismissed *SeenCount migrationVersion lastClawdEntranceVersion`),
				local: strings.Fields(`projects.*.hasTrustDialogAccepted projects.*.hasCompletedProjectOnboarding projects.*.enabledMcpjsonServers
					projects.*.hasClaudeMdExternalIncludesApproved projects.*.hasClaudeMdExternalIncludesWarningShown`),
			},
		},
		project: []string{".claude/settings.json", ".claude/settings.local.json", ".mcp.json"},
		history: []string{"projects/", "file-history/", "plans/", "tasks/", "paste-cache/", "history.jsonl"},
		adopt:   claudeHistory,
		logins:  []string{".credentials.json"},
		signIn:  "supervisor run claude-code --allow-host api.anthropic.com -- claude auth login",
	}
}

// claudeApprovals adds the rules that the user chose not to be asked about again.
func claudeApprovals(settings table, home string) {
	root, err := os.OpenRoot(home)
	if err != nil {
		return
	}
	defer root.Close()
	approval := regexp.MustCompile(`^\S+ \[DEBUG\] Applying permission update: Adding \d+ allow rule\(s\) to destination 'localSettings': (.*)`)
	chosen := false
	for line := range lines(root.FS(), approvalsLog) {
		// The same words are logged for rules that are only loaded.
		if strings.HasSuffix(line, "Persisting permission update: addRules to source 'localSettings'") {
			chosen = true
		} else if match := approval.FindStringSubmatch(line); chosen && match != nil {
			var rules []any
			if chosen = false; json.Unmarshal([]byte(match[1]), &rules) == nil {
				merge(settings, table{"permissions": table{"allow": rules}})
			}
		}
	}
}

// claudeHistory goes by the directory that a session records, since the names of two workspaces' folders can be alike.
func claudeHistory(old fs.FS, workspace string) []string {
	var found []string
	sessions, _ := fs.Glob(old, "projects/*/*.jsonl")
	for _, session := range sessions {
		if ranIn(old, session, workspace) {
			folder := session[:strings.LastIndex(session, "/")]
			found = append(found, session, strings.TrimSuffix(session, ".jsonl"), folder+"/memory")
		}
	}
	return found
}
