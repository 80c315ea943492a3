package preset

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/internal/agents"
)

const madeUpToken = "made0up1token2of3the4host5"

func TestTheUsersSettingsArriveWithoutCredentials(t *testing.T) {
	m := newMachine(t)
	m.env["SEARCH_KEY"] = "made-up"
	m.write("home/.claude/settings.json", "\uFEFF// mine\r\n"+strings.ReplaceAll(`{
		"model": "chosen", "cleanupPeriodDays": 12345678901234567890, "apiKeyHelper": "pass show key",
		"env": {"DEBUG": "kept-variable", "MAX_THINKING_TOKENS": "10000", "ANTHROPIC_API_KEY": "<T>", "DB": "postgres://me:<T>@db/x", "PATH": "/host/only"},
		"permissions": {"deny": ["Bash(touch:*)", "Bash(use --key 1234abcd5678)"], "allow": ["Bash(ls:*)", "Bash(curl -H 'Authorization: Bearer <T>')"]},
	}`, "<T>", madeUpToken))
	m.write("home/.claude.json", strings.ReplaceAll(`{"primaryApiKey": "<T>", "projects": {"/elsewhere": {"mcpServers": {"foreign": {"command": "true"}}}},
		"mcpServers": {
			"plain": {"command": "cat", "env": {"KEY": "${SEARCH_KEY}"}},
			"by-argument": {"command": "cat", "args": ["--api-key", "<T>"]},
			"by-address": {"url": "https://listed.example/mcp?key=<T>"},
			"by-header": {"url": "https://listed.example/mcp", "headers": {"Authorization": "Bearer <T>"}},
			"unlisted": {"url": "https://unlisted.example:8443/mcp"},
			"fetched": {"command": "npx", "args": ["-y", "some-server"]},
			"rooted": {"command": "cat", "args": ["ROOT/home/.local"]}}}`, "<T>", madeUpToken))
	request := shellIn("claude-code")
	request.AllowHosts = []string{"listed.example"}
	u := m.startWith(request)
	has(t, u.everything(), "!"+madeUpToken)
	has(t, u.read("~/.claude/settings.json"), "chosen", "12345678901234567890", "kept-variable", "10000", "Bash(touch:*)", "1234abcd5678", "Bash(ls:*)", "!pass show", "!/host/only")
	has(t, u.read("~/.claude/.claude.json"), "plain", "by-header", "!by-argument", "!by-address", "!unlisted", "!fetched", "!rooted", "!foreign")
	has(t, u.notes(), "!"+madeUpToken, "apiKeyHelper", "env.ANTHROPIC_API_KEY", "--secret SEARCH_KEY", "--allow-host unlisted.example:8443", "--allow-host @npm", "--mount "+m.root+"/home/.local")

	// An empty secret is in every text, and excuses none.
	m.env["EMPTY"], request.Secrets = "", []string{"EMPTY"}
	has(t, m.startWith(request).everything(), "!"+madeUpToken)

	// Each remedy works.
	m.env["ASKED"] = madeUpToken
	request.Secrets, request.Mounts = []string{"ASKED", "SEARCH_KEY"}, []string{m.root + "/home/.local"}
	request.AllowHosts = append(request.AllowHosts, "unlisted.example:8443", "@npm")
	u = m.startWith(request)
	has(t, u.read("~/.claude/.claude.json"), "by-argument", "by-address", "Bearer "+madeUpToken, "unlisted", "fetched", "rooted", "!primaryApiKey")
	has(t, u.notes(), "!MCP server")
}

func TestAnEndpointOfTheUsersIsNeverSwappedForAnother(t *testing.T) {
	m := newMachine(t)
	m.write("home/.claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.example", "CLAUDE_CODE_USE_BEDROCK": "1"}}`)
	u := m.start("claude-code")
	has(t, u.read("~/.claude/settings.json"), "gateway.example", "BEDROCK")
	has(t, u.notes(), "gateway.example, which the unit cannot reach", "a cloud's service", "!--allow-host")
	m.write("home/.claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://api.anthropic.com/"}}`)
	has(t, m.start("claude-code").read("~/.claude/settings.json"), "!BASE_URL")

	m.env["COPILOT_PROVIDER_BASE_URL"], m.env["COPILOT_PROVIDER_API_KEY"] = "https://another.example/v1", madeUpToken
	_, err := m.plan(shellIn("copilot"))
	has(t, fmt.Sprint(err), "set the route's upstream")
}

func TestSettingsThatCannotBeReadRefuseTheStart(t *testing.T) {
	m := newMachine(t)
	m.write("home/.gemini/settings.json", "{\n\"key\": "+madeUpToken+"}")
	_, err := m.plan(shellIn("gemini"))
	has(t, fmt.Sprint(err), ".gemini/settings.json", "line 2", "!"+madeUpToken)
}

func TestForcedSettingsKeepTheirNeighboursAndTheirOrder(t *testing.T) {
	m := newMachine(t)
	m.write("home/.gemini/settings.json", `{"security": {"toolSandboxing": true, "auth": {"selectedType": "oauth-personal"}}, "privacy": 1,
		"hooks": {"AfterTool": [{"hooks": [{"command": "echo mine"}]}]}, "z": 1, "a": 2}`)
	got := m.start("gemini").read("~/.gemini/settings.json")
	has(t, got, `"toolSandboxing": false`, "oauth-personal", `"usageStatisticsEnabled": false`, "echo mine", "why --hook AfterTool", "\"z\": 1,\n  \"a\": 2")
}

func hookSettings(event, command string) string {
	return fmt.Sprintf(`{"hooks": {%q: [{"hooks": [{"type": "command", "command": %q}]}]}}`, event, command)
}

func TestAGuardHookGetsWhatItNeedsOrRefusesTheStart(t *testing.T) {
	for command, c := range map[string]struct{ gets, refusal string }{
		"ROOT/home/bin/guard.sh":                    {gets: "ROOT/home/bin/words.sh"},
		`MODE=1 "$HOME/bin/guard.sh" --deny ~/.ssh`: {gets: "~/bin/words.sh"},
		"python3 ~/.claude/scripts/guard.py":        {gets: "~/.claude/scripts/rules.py"},
		"ROOT/home/.claude/hooks/linked.sh":         {gets: "ROOT/home/.claude/hooks/linked.sh"},
		"by-name --strict":                          {gets: agents.BinDir + "/by-name"},
		"~/bin/gone.sh":                             {refusal: "~/bin/gone.sh does not exist"},
		"python3 $CLAUDE_PROJECT_DIR/gone.py":       {refusal: "gone.py does not exist"},
		"~/bin/listed.sh":                           {refusal: "/home/bin/list.txt:/home/unit/bin/list.txt"},
		"~/bin/guard.sh --token " + madeUpToken:     {refusal: "--secret"},
		"npx some-guard":                            {refusal: "@npm"},
	} {
		t.Run(command, func(t *testing.T) {
			m := newMachine(t)
			m.write("home/bin/guard.sh", "#!/bin/sh\n. \"${0%/*}/words.sh\"\n")
			m.write("home/bin/words.sh", "word=no\n")
			m.write("home/bin/other.sh", "private")
			m.write("home/bin/listed.sh", "#!/bin/sh\ngrep -f \"${0%/*}/list.txt\"\n")
			m.write("home/bin/list.txt", "private")
			m.write("home/.ssh/key", "private")
			m.write("home/.claude/scripts/guard.py", "import rules\n")
			m.write("home/.claude/scripts/rules.py", "word = 'no'\n")
			m.link("home/.claude/hooks/linked.sh", "home/bin/words.sh")
			m.write("home/.local/bin/by-name", "#!/bin/sh\n")
			m.write("home/.claude/settings.json", hookSettings("PreToolUse", command))
			if c.refusal == "" {
				u := m.start("claude-code")
				if has(t, u.everything(), "!private"); u.read(c.gets) == "" {
					t.Errorf("the unit lacks %s: %+v", c.gets, u.Mounts)
				}
				return
			}
			_, err := m.plan(shellIn("claude-code"))
			has(t, fmt.Sprint(err), "PreToolUse hook in ~/.claude/settings.json", c.refusal, "!"+madeUpToken)
			// Any other hook only gets a notice.
			m.write("home/.claude/settings.json", hookSettings("Stop", command))
			has(t, m.start("claude-code").everything(), "!private", "!"+madeUpToken)
		})
	}
}

func TestAGuardsProgramIsLookedForInTheUnit(t *testing.T) {
	m := newMachine(t)
	m.write("home/.local/bin/claude", "#!/bin/sh\necho started\n")
	for command, want := range map[string]string{"no-such-guard": `a guard hook runs "no-such-guard"`, "if true; then cat; fi": "started", "x=$(cat); echo": "started"} {
		m.write("home/.claude/settings.json", hookSettings("PreToolUse", command))
		output, _ := m.start("claude-code").launch("claude", []string{"PATH=/usr/bin:/bin"})
		has(t, output, want)
	}
}

func TestARepositorysHooksMountNothing(t *testing.T) {
	m := newMachine(t)
	m.write("home/bin/deploy.sh", "#!/bin/sh\nprivate\n")
	m.write("work/scripts/check.sh", "#!/bin/sh\n")
	m.write("work/.claude/settings.json", hookSettings("Stop", "~/bin/deploy.sh"))
	m.write("work/.claude/settings.local.json", hookSettings("PreToolUse", `"$CLAUDE_PROJECT_DIR"/scripts/check.sh`))
	u := m.start("claude-code")
	has(t, u.everything(), "!private")
	has(t, u.notes(), "will not work: it needs ~/bin/deploy.sh", "!--protect scripts/check.sh")
	m.write("work/.claude/settings.json", hookSettings("PreToolUse", "~/bin/deploy.sh"))
	_, err := m.plan(shellIn("claude-code"))
	has(t, fmt.Sprint(err), "--mount")
}
