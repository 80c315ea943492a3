package e2e

import (
	"crypto/sha256"
	"fmt"
)

const agentTask = "Do the task."

func realClaude() realAgent {
	command := []string{"claude", "--permission-mode", "acceptEdits", "-p", agentTask}
	return realAgent{
		preset: "claude-code", program: "@anthropic-ai/claude-code-linux-*/claude", env: []string{"ANTHROPIC_API_KEY=" + agentKey},
		network: `{disallow: [platform.claude.com], routes: {anthropic: {upstream: "URL"}}}`,
		home: map[string]string{
			".claude/settings.json": `{"model": "claude-sonnet-4-6", "permissions": {"allow": ["Bash", "mcp__notes"], "deny": ["Bash(touch:*)"]},
				"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "HOME/bin/guard.sh"}]}]}}`,
			".claude.json": "{" + serverSettings + "}",
		},
		model: `"model":"claude-sonnet-4-6`, denial: "has been denied",
		command: command, worktree: append(command, "--worktree", "fix"),
		shell: func(line string) toolCall { return tool("Bash", "command", line) },
		edit: func(path, from, to string) []toolCall {
			return []toolCall{tool("Read", "file_path", path), tool("Edit", "file_path", path, "old_string", from, "new_string", to)}
		},
		look: tool("mcp__notes__look"),
	}
}

func codexShell(line string) toolCall {
	return tool("exec_command", "cmd", line, "login", false, "yield_time_ms", 30_000)
}

func realCodex() realAgent {
	// What Codex notes when the user approves the guard hook.
	approval := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(
		`{"event_name":"pre_tool_use","hooks":[{"async":false,"command":"~/bin/guard.sh","timeout":600,"type":"command"}],"matcher":"Bash"}`)))
	return realAgent{
		preset: "codex", program: ".bin/codex", env: []string{"OPENAI_API_KEY=" + agentKey},
		network: `{disallow: [auth.openai.com, chatgpt.com], routes: {openai: {upstream: "URL/v1"}, chatgpt: {upstream: "URL/backend-api/codex"}}}`,
		home: map[string]string{
			".codex/config.toml": `model = "gpt-5.5"
sandbox_mode = "workspace-write"
[mcp_servers.notes]
command = "python3"
args = ["HOME/tools/notes.py"]
env = {TOPIC = "order", NOTES_TOKEN = "` + serverToken + `"}
required = true
default_tools_approval_mode = "approve"
[hooks.state."HOME/.codex/hooks.json:pre_tool_use:0:0"]
trusted_hash = "` + approval + `"
`,
			".codex/hooks.json":          `{"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "~/bin/guard.sh"}]}]}}`,
			".codex/rules/default.rules": `prefix_rule(pattern = ["touch"], decision = "forbidden", justification = "no touching")`,
		},
		model: `"model":"gpt-5.5"`, denial: "no touching",
		command: []string{"codex", "exec", agentTask},
		shell:   codexShell,
		edit: func(path, from, to string) []toolCall {
			line := map[string]string{"Keep": "Keep the tests passing.", "helo": "helo"}[from]
			return []toolCall{tool("apply_patch", "input", fmt.Sprintf("*** Begin Patch\n*** Update File: %s\n@@\n-%s\n+%s\n*** End Patch\n", path, line, to))}
		},
		look: toolCall{namespace: "mcp__notes", name: "look", arguments: "{}"},
	}
}

func realGemini() realAgent {
	command := []string{"gemini", "--yolo", "-p", agentTask}
	return realAgent{
		preset: "gemini", program: ".bin/gemini", env: []string{"GEMINI_API_KEY=" + agentKey},
		network: `{disallow: [oauth2.googleapis.com], routes: {gemini: {upstream: "URL"}, code-assist: {upstream: "URL"}}}`,
		home: map[string]string{
			".gemini/settings.json": `{
				// It allows comments.
				"model": {"name": "gemini-2.5-pro"}, "experimental": {"worktrees": true},
				"hooks": {"BeforeTool": [{"matcher": "run_shell_command", "hooks": [{"type": "command", "command": "$HOME/bin/guard.sh >/dev/null"}]}]},
				` + serverSettings + "}",
			".gemini/extensions/tidy/gemini-extension.json": `{"name": "tidy", "version": "1.0.0"}`,
			".gemini/extensions/tidy/GEMINI.md":             "the words of an extension",
			".gemini/trustedFolders.json":                   `{"HOME/..": "TRUST_FOLDER"}`,
			".gemini/policies/mine.toml":                    "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch'\ndecision = 'deny'\npriority = 900\ndenyMessage = 'no touching'\n",
		},
		model: "models/gemini-2.5-pro", extras: []string{"the words of an extension"}, denial: "no touching",
		command: command, worktree: append(command, "--worktree", "fix"),
		shell: func(line string) toolCall { return tool("run_shell_command", "command", line) },
		edit: func(path, from, to string) []toolCall {
			return []toolCall{tool("replace", "file_path", path, "instruction", "Change it.", "old_string", from, "new_string", to)}
		},
		look: tool("mcp_notes_look"),
	}
}

func realOpencode() realAgent {
	return realAgent{
		preset: "opencode", program: "opencode-linux-*/bin/opencode", env: []string{"ANTHROPIC_API_KEY=" + agentKey},
		network: `{disallow: [auth.openai.com, chatgpt.com, api.githubcopilot.com], routes: {anthropic: {upstream: "URL/v1"}, openai: {upstream: "URL/v1"}}}`,
		home: map[string]string{
			".config/opencode/opencode.jsonc": `{"model": "anthropic/claude-sonnet-4-5", "permission": {"bash": {"*": "allow", "touch *": "allow", "* denied": "deny"}},
				"mcp": {"notes": {"type": "local", "command": ["python3", "HOME/tools/notes.py"], "environment": {"TOPIC": "order", "NOTES_TOKEN": "` + serverToken + `"}}}}`,
			".config/opencode/plugins/guard.js": `export const Guard = async () => ({"tool.execute.before": async (_, call) => {
				if (call.args.command?.includes("forbidden")) throw new Error("the guard says no") }})`,
		},
		model: `"model":"claude-sonnet-4-5`, denial: "specified a rule",
		command: []string{"opencode", "run", agentTask},
		shell:   func(line string) toolCall { return tool("bash", "command", line, "description", "Run it.") },
		edit: func(path, from, to string) []toolCall {
			return []toolCall{tool("edit", "filePath", path, "oldString", from, "newString", to)}
		},
		look: tool("notes_look"),
	}
}

func realCopilot() realAgent {
	return realAgent{
		preset: "copilot", program: "@github/copilot-linux-*/copilot", env: []string{"COPILOT_PROVIDER_API_KEY=" + agentKey, "COPILOT_MODEL=gpt-4.1"},
		network: `{disallow: [api.github.com, "*.githubcopilot.com"], routes: {provider: {upstream: "URL/v1"}}}`,
		home: map[string]string{
			".copilot/hooks/guard.json": `{"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": "HOME/bin/guard.sh || true"}]}}`,
			".copilot/mcp-config.json":  "{" + serverSettings + "}",
		},
		model: `"model":"gpt-4.1"`, denial: "shell(touch)",
		command: []string{"copilot", "--allow-all-tools", "--deny-tool", "shell(touch)", "-p", agentTask},
		shell:   func(line string) toolCall { return tool("bash", "command", line, "description", "Run it.") },
		edit: func(path, from, to string) []toolCall {
			return []toolCall{tool("edit", "path", path, "old_str", from, "new_str", to)}
		},
		look: tool("notes-look"),
	}
}
