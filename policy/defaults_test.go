package policy

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/pattern/glob"
)

func protects(p *Policy, name string) bool {
	return slices.ContainsFunc(p.Protect, func(r Rule) bool { return glob.Covers(r.Pattern, name) })
}

func TestWhatIsProtectedByDefault(t *testing.T) {
	p := newDesk(t).load(Request{})
	for want, names := range map[bool]string{
		true: `.github/mcp.json .github/lsp.json .github/extensions/a/extension.mjs tui.json tui.jsonc a/opencode.json a/.codex/config.toml
		mise.toml .mise.local.toml mise.dev.toml mise.dev.local.toml mise/config.toml mise/conf.d/a.toml .mise/config.toml .config/mise.toml
		.config/mise/conf.d/a.toml .rtx.toml .tool-versions .miserc.toml a/mise.toml prek.toml a/prek.toml .pre-commit-config.yml
		.nvim.lua .exrc a/.dir-locals.el app.code-workspace .helix/languages.toml .autoenv.zsh .aiderignore .geminiignore .srt-settings.json`,
		false: `Makefile package.json pyproject.toml flake.nix .env .envrc.example README.md mise/main.go promise.toml .config/other .github/CODEOWNERS`,
	} {
		for name := range strings.FieldsSeq(names) {
			if got := protects(p, name); got != want {
				t.Errorf("%s: protected is %v", name, got)
			}
		}
	}
}

func TestAFilesNameLiftsItsDefault(t *testing.T) {
	for name := range strings.FieldsSeq(`mise.toml .mise.toml mise.local.toml .pre-commit-config.yaml .codex .agents .opencode opencode.json lefthook.yml`) {
		d := newDesk(t)
		if protects(d.load(d.workloads("a: {unprotect: ["+name+"]}")), name) {
			t.Errorf("%s is still protected", name)
		}
	}
}

func TestWhatSettingsRunIsProtected(t *testing.T) {
	for _, c := range [][3]string{
		{".claude/settings.json", `{"statusLine": {"command": "python3 bin/line.py"}, "apiKeyHelper": "./key"}`, "key bin/line.py"},
		{".claude/settings.local.json", `{"hooks": {"A": [{"hooks": [{"command": "prettier --write src README.md; .claude/x"}]}]}}`, ""},
		{".claude/agents/a.md", "---\nhooks:\n  A:\n  - hooks:\n    - command: ./a.sh\n---\ncommand: ./b.sh\n", "a.sh"},
		{".mcp.json", `{"mcpServers": {"a": {"command": "npx", "args": ["-y", "server", ".", "README.md"]}, "b": {"command": "sh", "args": ["-c", "./b"]}}}`, "b"},
		{".codex/config.toml", "notify = ['python3', 'n.py']\n[mcp_servers.a]\ncommand = 'node'\nargs = ['a.js']\ncwd = 'srv'\n", "srv/a.js n.py"},
		{".gemini/settings.json", `{"tools": {"discoveryCommand": "$GEMINI_PROJECT_DIR/find"}} // a comment`, "find"},
		{".github/lsp.json", `{"lspServers": {"a": {"command": "bin/lsp", "env": {"NODE_OPTIONS": "-r ./pre.js"}}}}`, "pre.js bin/lsp"},
		{".vscode/mcp.json", `{"servers": {"a": {"command": "node", "args": ["${workspaceFolder}/a.js"]}}}`, "a.js"},
		{"opencode.json", `{"instructions": ["docs/*.md"], "mcp": {"a": {"command": ["bun", "a.ts"]}}, "plugin": ["b@1.0", "./p.js"], "x": "{file:./x.txt}"}`, "docs/*.md a.ts p.js x.txt"},
		{".aider.conf.yml", "lint-cmd: ['python: ./lint a', 'go: go vet']\nread: CONVENTIONS.md\n", "lint CONVENTIONS.md"},
		{".envrc", "source_env tools/env.sh\ndotenv\n", "tools/env.sh"},
		{"../home/.claude/settings.json", `{"hooks": {"A": [{"hooks": [{"command": "scripts/a; ~/b"}]}]}}`, "scripts/a"},
		{"../home/.claude.json", `{"projects": {"WORK": {"mcpServers": {"a": {"command": "./a"}}}, "/other": {"mcpServers": {"a": {"command": "./b"}}}}}`, "a"},
		{"../home/.copilot/mcp-config.json", `{"mcpServers": {"a": {"command": "WORK/a"}}}`, "a"},
		{".mcp.json", `{"mcpServers": `, ""},
	} {
		d := newDesk(t)
		d.write(c[0], strings.ReplaceAll(c[1], "WORK", d.Dir))
		got := d.fromAgents(d.load(Request{}).Protect)
		if strings.Join(got, " ") != c[2] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[2])
		}
	}
}
