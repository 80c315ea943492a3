package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// canDo is a script that prints which of the files it could read, and which it could change.
func canDo(files ...string) string {
	return `for f in ` + strings.Join(files, " ") + `; do
		printf %s "$f:"; grep -qs content "$f" && printf r; (echo more >> "$f") 2>/dev/null && printf w; echo
	done`
}

func TestAgentsRulesBindTheShell(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		files := []string{".env", "api/.env", "migrations/1.sql", "prod.key", "docs/a", "vault/a", "gen/a", "src/a"}
		for _, name := range files {
			r.Write(name, "content\n")
		}
		r.Write(".claude/settings.json", "{\"permissions\": {\"deny\": [\n\"Read(./.env)\",\n\"Edit(./migrations/**)\",\n\"Read(absent)\"\n]}}")
		writeInHome(r, ".codex/config.toml", "default_permissions = 'p'\n[permissions.p.filesystem.':workspace_roots']\n'*.key' = 'deny'\ndocs = 'read'\n")
		writeInHome(r, ".srt-settings.json", `{"filesystem": {"denyRead": ["vault"], "allowWrite": ["."], "denyWrite": ["gen"]}}`)
		become()

		r.Shell(canDo(files...)).Want(0).Prints(strings.Join(files, ":rw\n") + ":rw\n")
		result := r.Shell(canDo(files...), "--rules-from", "claude-code", "--rules-from", "codex", "--rules-from", "srt").Want(0).
			Prints(".env:\napi/.env:\nmigrations/1.sql:r\nprod.key:\ndocs/a:r\nvault/a:\ngen/a:r\nsrc/a:rw\n")
		if strings.Contains(result.Stderr, "matches nothing") {
			t.Errorf("a warning about an agent's rule: %s", result.Stderr)
		}
		named := func(e audit.Event) bool {
			return e.Path == r.Workspace+"/migrations/1.sql" && e.Origin == r.Workspace+"/.claude/settings.json:3"
		}
		if events := r.Events(audit.WriteBlocked); !slices.ContainsFunc(events, named) {
			t.Errorf("no event names the rule's file and line: %+v", events)
		}

		r.Shell(canDo(".env", "migrations/1.sql", "prod.key"), "claude-code").Want(0).Prints(".env:\nmigrations/1.sql:r\nprod.key:rw\n")
		r.Write(".claude/settings.json", "{")
		r.Shell("true", "claude-code").Want(125, ".claude/settings.json: not valid JSON")
	})
}

func TestDefaultsCoverWhatSteersAnAgent(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		files := []string{
			"CLAUDE.local.md", "AGENTS.override.md", "docs/style.md", "pkg/.claude/skills/a.md", ".cursorrules", ".clinerules",
			".github/copilot-instructions.md", "opencode.json", ".opencode/a", ".aider.conf.yml", ".pre-commit-config.yaml",
			"lefthook.yml", ".github/actions/a/action.yml", "pkg/notes.md",
		}
		lifted := "pkg/notes.md, docs/style.md, CLAUDE.local.md, AGENTS.override.md, .claude, .cursorrules, .clinerules, .github, " +
			"opencode.json, .opencode, .aider.conf.yml, .pre-commit-config.yaml, lefthook.yml"
		for _, name := range files {
			r.Write(name, "content\n")
		}
		r.Write("CLAUDE.md", "Follow @docs/style.md.\n")
		r.Write("pkg/CLAUDE.md", "@notes.md\n")
		r.Write("lifted.yaml", "version: 1\nworkloads: {a: {unprotect: ["+lifted+"]}}")
		become()
		r.Shell(canDo(files...)).Want(0).Prints(strings.Join(files, ":r\n") + ":r\n")
		r.Shell(canDo(files...), "-f", filepath.Join(r.Workspace, "lifted.yaml")).Want(0).Prints(strings.Join(files, ":rw\n") + ":rw\n")
	})
}

func TestAgentsExceptionsAndRulesOutsideTheWorkspace(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		for _, name := range []string{".ENV", ".env.example", "data/private", "data/public/a"} {
			r.Write(name, "content\n")
		}
		for _, name := range []string{"shared/token", "shared/fixed/a", "shared/free"} {
			writeInHome(r, name, "content\n")
		}
		writeInHome(r, ".claude/settings.json", `{"content": 1,
			"permissions": {"deny": ["Read(.env*)", "Read(!.env.example)", "Read(~/shared/token)", "Edit(~/**/fixed)"]},
			"sandbox": {"filesystem": {"denyRead": ["`+r.Workspace+`/data"], "allowRead": ["`+r.Workspace+`/data/public"]}}}`)
		become()
		files := []string{".ENV", ".env.example", "data/private", "data/public/a", "/m/token", "/m/fixed/a", "/m/free", "/c/settings.json"}
		flags := []string{"--mount", r.Home + "/shared:/m:rw", "--mount", r.Home + "/.claude:/c:rw"}
		r.Shell(canDo(files...), append(flags, "--rules-from", "claude-code")...).Want(0).
			Prints(".ENV:\n.env.example:rw\ndata/private:\ndata/public/a:rw\n/m/token:\n/m/fixed/a:r\n/m/free:rw\n/c/settings.json:r\n")
		r.Shell(canDo(files...), flags...).Want(0).Prints(strings.Join(files, ":rw\n") + ":rw\n")
	})
}

func TestAgentStartsThoughItsRulesHideTheHome(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		writeInHome(r, ".local/bin/claude", "#!/bin/sh\necho started; touch ~/.claude/state\n")
		writeInHome(r, ".claude/settings.json", `{"permissions": {"deny": ["Read(~/**)"]}}`)
		putFirstOnPath(r, r.Home+"/.local/bin")
		become()
		r.Run("run", "claude-code").Want(0).Prints("started\n")
	})
}

func TestWorkspaceIsVisibleByTheLinkThatLedThere(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Write("AGENTS.md", "content\n")
		r.Write("free", "content\n")
		link := r.Home + "/project"
		r.Host("ln -s " + r.Workspace + " " + link)
		become()
		script := canDo(link+"/AGENTS.md", link+"/free")
		r.Shell(script).Want(0).Prints(link + "/AGENTS.md:\n" + link + "/free:\n")
		r.Env = append(r.Env, "PWD="+link)
		r.Shell(script).Want(0).Prints(link + "/AGENTS.md:r\n" + link + "/free:rw\n")
	})
}

func TestAgentsRulesHoldInItsOwnWorktree(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		files := []string{"migrations/1", "db/1", "docs/style.md", "CLAUDE.md", "src/a"}
		for _, name := range files {
			r.Write(name, "content @docs/style.md\n")
		}
		r.Write(".claude/settings.json", `{"permissions": {"deny": ["Edit(./migrations/**)", "Edit(/db/**)"]}}`)
		r.Write(".mcp.json", "{}")
		r.Host("git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm first")
		become()
		r.Shell("git worktree add -q .claude/worktrees/x", "--rules-from", "claude-code", "--fail-on", "blocked").Want(0)
		script := "cd .claude/worktrees/x && " + canDo(files...)
		r.Shell(script, "--rules-from", "claude-code").Want(0).Prints("migrations/1:r\ndb/1:r\ndocs/style.md:r\nCLAUDE.md:r\nsrc/a:rw\n")
		r.Shell(script).Want(0).Prints("migrations/1:rw\ndb/1:rw\ndocs/style.md:r\nCLAUDE.md:r\nsrc/a:rw\n")
	})
}
