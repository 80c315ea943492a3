package agents

import "strings"

// These run in an editor or a shell, on the host, so only their files matter.

func cursor() Agent {
	return Agent{
		Name:      "cursor",
		Protected: []string{"**/.cursor", ".cursorrules", ".cursorignore", ".cursorindexingignore"},
		Code: Code{
			InProject:   []string{".cursor/mcp.json", ".cursor/hooks.json", ".cursor/worktrees.json"},
			OfUser:      []string{"~/.cursor/mcp.json", "~/.cursor/hooks.json", "/etc/cursor/hooks.json"},
			CommandKeys: []string{"setup-worktree", "setup-worktree-unix"},
			RootEnv:     []string{"CURSOR_PROJECT_DIR"},
		},
	}
}

// direnvFile is a shell script. direnv asks when that changes, but not for the files that it sources.
const direnvFile = ".envrc"

func editors() Agent {
	return Agent{
		Name: "editors",
		Protected: strings.Fields(`.clinerules .cline .clineignore .roo .roorules .roorules-* .roomodes .rooignore .kilocode .kilocodemodes
		.windsurf .windsurfrules .codeiumignore .continue .continuerc.json .kiro .amazonq .junie .augment .augment-guidelines .trae
		.qwen QWEN.md .factory .amp AGENT.md .agent .rules .goosehints {,.}crush.json .openhands WARP.md`),
		Code: Code{
			InProject: strings.Fields(direnvFile + ` .vscode/mcp.json .zed/settings.json .roo/mcp.json .kilocode/mcp.json .windsurf/hooks.json
			.continue/mcpServers/* .kiro/settings/mcp.json .amazonq/mcp.json .junie/mcp/mcp.json .qwen/settings.json
			.factory/settings.json .factory/mcp.json .amp/settings.json crush.json .crush.json .helix/languages.toml`),
			OfUser: strings.Fields(`~/.config/Code/User/mcp.json ~/.config/zed/settings.json ~/.codeium/windsurf/mcp_config.json
			~/.codeium/windsurf/hooks.json ~/.kiro/settings/mcp.json ~/.qwen/settings.json`),
			RootEnv: []string{"workspaceFolder", "workspaceRoot", "QWEN_PROJECT_DIR", "FACTORY_PROJECT_DIR"},
		},
	}
}
