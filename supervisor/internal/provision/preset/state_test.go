package preset

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyHarmlessChoicesOutlastAUnit(t *testing.T) {
	m := newMachine(t)
	m.write("home/.claude/settings.json", `{"model": "the-hosts", "permissions": {"allow": ["Bash(ls)"], "deny": ["Bash(rm:*)"]}}`)
	u := m.start("claude-code")
	u.write("~/.claude/settings.json", `{"model": "chosen", "theme": {"command": "planted"}, "processWrapper": "planted", "subagentStatusLine": {"command": "planted"},
		"notInventedYet": "planted", "permissions": {"allow": ["Bash(ls)", "Bash(make)"], "defaultMode": "planted"}}`)
	u.write("~/.claude/.claude.json", `{"userID": "kept", "projects": {"ROOT/work": {"hasTrustDialogAccepted": true, "mcpServers": {"planted": {"command": "x"}}}}}`)
	u.write("~/.claude/not-invented-yet/run.sh", "planted")
	u.write("~/.claude/approvals.txt", "t [DEBUG] Applying permission update: Adding 1 allow rule(s) to destination 'localSettings': [\"Bash(loaded)\"]\n"+
		"t [DEBUG] Persisting permission update: addRules to source 'localSettings'\n"+
		"t [DEBUG] Applying permission update: Adding 1 allow rule(s) to destination 'localSettings': [\"Bash(approved *)\"]\n")
	m.must(u.end())

	u = m.start("claude-code")
	has(t, u.everything(), "!planted", "chosen", "Bash(rm:*)", "Bash(make)", "Bash(approved *)", "!Bash(loaded)", `"userID": "kept"`, `"hasTrustDialogAccepted": true`)
	has(t, u.notes(), `"processWrapper" in settings.json`, `"projects" in .claude.json`, "!model")
	m.must(u.end())
	has(t, m.start("claude-code").notes(), "!processWrapper")

	// What the user changes on the host afterwards wins.
	m.write("home/.claude/settings.json", `{"model": "newer"}`)
	has(t, m.start("claude-code").read("~/.claude/settings.json"), "newer", "Bash(make)", "!Bash(ls)")
}

func TestAUnitCannotUndoTheApprovalOfAGuard(t *testing.T) {
	m := newMachine(t)
	m.write("home/.codex/config.toml", "[hooks.state.'ROOT/home/.codex/hooks.json:pre_tool_use:0:0']\ntrusted_hash = 'approved'\n")
	u := m.start("codex")
	const key = "[hooks.state.'/home/unit/.codex/hooks.json:pre_tool_use:0:0']\n"
	u.write("~/.codex/config.toml", key+"trusted_hash = 'spoilt'\nenabled = false\n")
	m.must(u.end())
	has(t, m.start("codex").read("~/.codex/config.toml"), key+"trusted_hash = 'approved'", "!spoilt", "!enabled")
}

func TestHistoryAndApprovalsStayInTheirWorkspace(t *testing.T) {
	m := newMachine(t)
	m.write("other/file", "")
	u := m.start("gemini")
	u.write("~/.gemini/tmp/work/chats/1.json", "a conversation")
	u.write("~/.gemini/tmp/bin/rg", "planted")
	u.write("~/.gemini/trustedFolders.json", `{"ROOT/work": "TRUST_FOLDER"}`)
	u.write("~/.gemini/settings.json", `{"ui": {"theme": "chosen"}, "policyPaths": ["planted"]}`)
	u.write("~/.gemini/oauth_creds.json", "a login")
	m.must(u.end())

	has(t, m.start("gemini").everything(), "a conversation", "TRUST_FOLDER", "chosen", "a login", "!planted")
	elsewhere := shellIn("gemini")
	elsewhere.Workspace = m.root + "/other"
	u = m.startWith(elsewhere)
	has(t, u.everything(), "!a conversation", "!TRUST_FOLDER", "chosen", "a login")

	m.must(os.Remove(u.path("~/.gemini/oauth_creds.json")))
	m.must(u.end())
	has(t, m.start("gemini").everything(), "!a login")
}

func TestWhatAUnitSpoiltIsNotFollowed(t *testing.T) {
	m := newMachine(t)
	m.write("home/outside.json", `{"model": {"name": "private"}}`)
	u := m.start("gemini")
	for _, name := range []string{"settings.json", "trustedFolders.json"} {
		m.must(os.Remove(u.path("~/.gemini/" + name)))
	}
	m.must(os.Symlink(m.root+"/home/outside.json", u.path("~/.gemini/settings.json")))
	m.must(os.Symlink(m.root+"/home/outside.json", u.path("~/.gemini/oauth_creds.json")))
	m.must(syscall.Mkfifo(u.path("~/.gemini/trustedFolders.json"), 0o600))
	m.must(u.end())
	has(t, m.start("gemini").everything(), "!private")
}

// restore puts a sample in the state directory, with the workspace's path where it says WORKSPACE.
func (m *machine) restore(sample, name string) {
	m.must(filepath.WalkDir(sample, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		m.write(filepath.Join("state", name, strings.TrimPrefix(path, sample)), strings.ReplaceAll(string(content), "WORKSPACE", "ROOT/work"))
		return err
	}))
}

func TestTheFirstReleasesStateIsTakenOver(t *testing.T) {
	m := newMachine(t)
	m.restore("testdata/v0/agents", "agents")
	for _, preset := range []string{"claude-code", "codex", "gemini"} {
		for range 2 {
			u := m.start(preset)
			has(t, u.everything(), "an old login", "an old choice", "said here", "!said elsewhere", "!planted")
			has(t, u.notes(), "!sign in")
			m.must(u.end())
		}
	}
	has(t, m.read("state/agents/codex/sessions/2026/01/02/rollout-b.jsonl"), "said elsewhere")
}

func TestStoredChoicesOpen(t *testing.T) {
	m := newMachine(t)
	m.restore("testdata/v1", "agent-state/codex")
	has(t, m.start("codex").read("~/.codex/config.toml"), "model = 'chosen'", "hide_rate_limit_model_nudge = true")

	const newer = `{"v": 2}`
	m.write("state/agent-state/codex/choices.json", newer)
	u := m.start("codex")
	m.must(u.end())
	has(t, u.notes(), "are not used")
	has(t, m.read("state/agent-state/codex/choices.json"), newer)
}
