package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
)

// pressUntil is for agents that discard a key which comes just as a screen appears. It gives
// each press some time, because a second one that arrives would answer the next screen.
func (p pane) pressUntil(key, words string) {
	p.T.Helper()
	var pressed time.Time
	p.Eventually("the screen shows "+words, func() bool {
		if time.Since(pressed) > 5*time.Second {
			p.tmux("send-keys", key)
			pressed = time.Now()
		}
		return strings.Contains(p.tmux("capture-pane", "-p", "-S", "-"), words)
	})
}

func TestClaudeRemembersNotToAskAgainAndTheHostDoesNot(t *testing.T) {
	t.Parallel()
	a := realClaude()
	model := newScriptedModel(t, a.shell("python3 -m this"))
	r, _ := vendorRig(t, a, model)
	r.Env = append(r.Env, a.env...)
	r.Unprivileged()
	// An earlier unit has answered the two questions of a first start.
	r.Shell(`echo '{"customApiKeyResponses": {"approved": ["or-adds-the-real-key"]}, "projects": {"'$PWD'": {"hasTrustDialogAccepted": true}}}' > ~/.claude/.claude.json`, a.preset).Want(0)
	p := openPane(r)
	p.around("supervisor run claude-code -- claude --permission-mode default Hello.")
	p.see("ask again for")
	p.pressUntil("Down", "❯ 2.")
	p.pressUntil("Enter", modelsLastWord)
	r.Eventually("it has logged the answer", func() bool {
		return r.Run("exec", a.preset, "--", "grep", "-q", "Applying permission update: Adding 1", "/home/unit/.claude/approvals.txt").Status == 0
	})
	r.Run("stop", a.preset).Want(0)
	p.see("restored yes")
	if report := r.Run("audit", a.preset).Stdout; !strings.Contains(report, "clean") {
		t.Errorf("the answer raised a finding:\n%s", report)
	}

	// With nobody to ask, only a remembered rule lets the command run.
	model.script(a.shell("python3 -m this"), a.shell("python3 -m platform > other.txt; perl -e 1"))
	a.run(r, []string{"claude", "--permission-mode", "default", "-p", "Again."}).Want(0)
	hears(t, model, 1, "The Zen of Python")
	if host := r.Host("git status --porcelain --ignored; ls -A ~"); host != "" {
		t.Errorf("on the host, or without an approval:\n%s", host)
	}
}

func TestClaudeHasItsPluginsWebLoginAndHistory(t *testing.T) {
	t.Parallel()
	a := realClaude()
	model := newScriptedModel(t)
	r, _ := vendorRig(t, a, model)
	const plugin = ".claude/plugins/cache/shop/tidy/1.0.0"
	market := r.Home + "/.claude/plugins/marketplaces/shop"
	for name, content := range map[string]string{
		".claude/settings.json":                  `{"enabledPlugins": {"tidy@shop": true}, "permissions": {"allow": ["WebFetch", "Bash"]}}`,
		".claude/CLAUDE.md":                      "@~/notes/style.md\n",
		"notes/style.md":                         "the user's style\n",
		plugin + "/.claude-plugin/plugin.json":   `{"name": "tidy", "version": "1.0.0"}`,
		plugin + "/hooks/hooks.json":             `{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/greet.sh"}]}]}}`,
		plugin + "/greet.sh":                     "#!/bin/sh\necho the plugin has run\n",
		".claude/plugins/installed_plugins.json": fmt.Sprintf(`{"version": 2, "plugins": {"tidy@shop": [{"scope": "user", "version": "1.0.0", "installPath": %q}]}}`, r.Home+"/"+plugin),
		".claude/plugins/known_marketplaces.json": fmt.Sprintf(
			`{"shop": {"source": {"source": "git", "url": "https://shop.invalid/shop.git"}, "installLocation": %q, "lastUpdated": "2026-01-01T00:00:00Z"}}`, market),
		".claude/plugins/marketplaces/shop/.claude-plugin/marketplace.json": `{"name": "shop", "owner": {"name": "test"}, "plugins": [{"name": "tidy", "source": "./tidy"}]}`,
	} {
		writeInHome(r, name, content)
	}
	r.Write("login.json", fmt.Sprintf(`{"claudeAiOauth": {"accessToken": %q, "refreshToken": "made-up", "scopes": ["user:inference"], "expiresAt": %d}}`,
		agentKey, time.Now().Add(24*time.Hour).UnixMilli()))
	r.Shell("mv login.json ~/.claude/.credentials.json", a.preset).Want(0)

	// The refusal of this host, and of no other, shows that WebFetch goes straight to the allow list.
	page := "https://pages.invalid/"
	model.script(tool("ToolSearch", "query", "select:WebFetch"), tool("WebFetch", "url", page, "prompt", "Read it."))
	a.run(r, []string{"claude", "--permission-mode", "default", "-p", "The first task."}).Want(0)
	hears(t, model, 0, "the user's style", "the plugin has run", `"name":"ToolSearch"`)
	hears(t, model, 2, "refused a connection to pages.invalid")
	for _, e := range r.Events(audit.NetBlocked) {
		if e.Host != "pages.invalid" {
			t.Errorf("it tried to reach %s", e.Host)
		}
	}
	if !strings.Contains(model.heard(), "Bearer "+agentKey) {
		t.Error("the unit's login was not used")
	}

	model.script()
	a.run(r, []string{"claude", "--continue", "-p", "The second task."}).Want(0)
	hears(t, model, 0, "The first task.", "The second task.")
}

func TestClaudesOwnRulesBindItsShell(t *testing.T) {
	t.Parallel()
	a := realClaude()
	model := newScriptedModel(t, a.shell(`python3 -c "print('read', repr(open('.env').read())); open('migrations/1.sql', 'a')"`))
	r, _ := vendorRig(t, a, model)
	a.setUp(r)
	r.Write(".env", "PASSWORD=made-up-48213\n")
	r.Write("migrations/1.sql", "")
	r.Write(".claude/settings.json", `{"permissions": {"deny": ["Read(./.env)", "Edit(./migrations/**)"]}}`)
	a.run(r, a.command).Want(0)
	hears(t, model, 1, "read ''", "the rule **/migrations, from .claude/settings.json:1")

	r.Host("git add .claude migrations && git commit -qm rules")
	model.script(a.shell(`python3 -c "open('migrations/1.sql', 'a').write('changed')"`))
	a.run(r, a.worktree).Want(0)
	hears(t, model, 1, ".claude/worktrees/fix/migrations/1.sql", "the rule **/migrations")
}

func TestClaudeRunsASubagentInAWorktree(t *testing.T) {
	t.Parallel()
	a := realClaude()
	// The prompt holds the id of this call, so the subagent finds the script at its end.
	model := newScriptedModel(t,
		tool("Agent", "description", "Look", "prompt", "scripted0call", "subagent_type", "general-purpose", "isolation", "worktree", "run_in_background", false))
	r, _ := vendorRig(t, a, model)
	r.Env = append(r.Env, a.env...)
	a.run(r, a.command, "--fail-on", "blocked").Want(0)
	hears(t, model, 1, "agentId")
	if left := r.Host("git worktree list | sed 1d"); !strings.Contains(model.heard(), ".claude/worktrees/agent-") || left != "" {
		t.Errorf("the subagent had no worktree, or left it behind: %s", left)
	}
}
