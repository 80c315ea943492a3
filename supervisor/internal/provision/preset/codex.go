package preset

import (
	"io/fs"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/policy"
)

// codexLaunch writes Codex's system configuration. It takes its base URL only
// from there, and which one depends on how it is signed in.
const codexLaunch = `{
	echo 'sandbox_mode = "danger-full-access"'
	echo 'check_for_update_on_startup = false'
	echo 'cli_auth_credentials_store = "file"'
	echo 'analytics.enabled = false'
	echo 'features.daemon_auto_start = false' # it would copy all of Codex for each unit
	grep -qs '^\[plugins' "$CODEX_HOME/config.toml" || echo 'features.plugins = false' # it would fetch a catalog from GitHub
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
`

func codex() agent {
	replaced := strings.Fields(`sandbox_mode default_permissions permissions profiles.*.sandbox_mode profiles.*.default_permissions
		check_for_update_on_startup cli_auth_credentials_store features.daemon_auto_start sqlite_home log_dir otel`)
	return agent{
		program: "codex", install: "npm install -g @openai/codex", home: ".codex", homeEnv: "CODEX_HOME",
		others: []string{"/etc/codex", "~/.agents"}, hooked: true, launch: codexLaunch,
		news: "raw.githubusercontent.com", headless: strings.Fields("exec e review app-server exec-server remote-control sandbox"),
		env: map[string]string{"CODEX_HOME": policy.UnitHome + "/.codex", "CODEX_SQLITE_HOME": policy.UnitHome + "/.codex/sqlite"},
		seeded: strings.Fields(`*.md hooks agents prompts rules skills themes plugins/cache ~/.agents/skills
			/etc/codex/requirements.toml /etc/codex/rules /etc/codex/skills`),
		settings: []settingsFile{
			// System hooks need no approval.
			{name: "/etc/codex/hooks.json", defaults: "{" + whyHooks("SessionStart", "SubagentStart", "PreToolUse:apply_patch", "PostToolUse") + "}"},
			{name: "/etc/codex/managed_config.toml"},
			{name: "hooks.json"},
			{name: "*.config.toml", dropped: replaced, adapt: adaptCodex},
			{
				name: "config.toml", from: []string{"/etc/codex/config.toml", "config.toml"}, dropped: replaced, defaults: "{}", adapt: adaptCodex,
				shared: strings.Fields(`model model_reasoning_effort plan_mode_reasoning_effort personality service_tier
					tui.theme tui.status_line tui.screen_reader_detection_done tui.model_availability_nux.* notice.* notice.model_migrations.*`),
				local: []string{"projects.*.trust_level", "hooks.state.*.trusted_hash"},
			},
		},
		project: []string{".codex/config.toml", ".codex/hooks.json"},
		history: []string{"sessions/", "archived_sessions/", "sqlite/", "memories/", "worktrees/", "history.jsonl"},
		adopt:   codexHistory,
		logins:  []string{"auth.json"},
		signIn:  "supervisor run codex -- codex login --device-auth",
	}
}

func adaptCodex(p *planner, host string, config table) {
	readOnly := config["sandbox_mode"] == "read-only" || config["default_permissions"] == ":read-only"
	if readOnly && p.site.Policy.Mode != policy.Staged {
		p.notef("%s asks for a read-only sandbox, which cannot start in a unit; to keep the workspace as it is, add --staged", p.short(host))
	}
	if _, reached := p.reaches("https://github.com"); config["plugins"] != nil && !reached {
		p.notef("with plugins in %s, Codex tries to update its catalog, which shows as blocked connections; to let it, add --allow-host @github", p.short(host))
	}
	// It files its approval of a hook under the path of the file that defines it.
	approvals, _ := get(config, "hooks", "state").(table)
	for _, key := range slices.Collect(maps.Keys(approvals)) {
		if unit, ok := p.inUnit(key); ok {
			approvals[unit] = approvals[key]
		}
	}
}

func codexHistory(old fs.FS, workspace string) []string {
	current, _ := fs.Glob(old, "sessions/*/*/*/*.jsonl")
	archived, _ := fs.Glob(old, "archived_sessions/*.jsonl")
	return slices.DeleteFunc(append(current, archived...), func(session string) bool { return !ranIn(old, session, workspace) })
}
