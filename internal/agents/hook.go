package agents

import (
	"fmt"
	"strings"
)

// Hook says where an agent's hooks differ from the form that most share. A call does
// not say who makes it, so each function returns nil for one that is not its agent's.
type Hook struct {
	// Edits lists the files that a tool is about to change.
	Edits func(HookCall) []string
	// Reply wraps the text that the model is to hear.
	Reply func(c HookCall, text string) map[string]string
}

// HookCall is what agents tell a hook, as far as it matters here.
type HookCall struct {
	Event     string `json:"-"`
	Session   string `json:"session_id"`
	SessionID string `json:"sessionId"` // another spelling
	Subagent  string `json:"agent_id"`
	Dir       string `json:"cwd"`
	Input     struct {
		Command string `json:"command"`
		Path    string `json:"file_path"`
	} `json:"tool_input"`
	Response struct {
		Error struct{ Message string }
	} `json:"tool_response"`
}

// whyHooks is the "hooks" setting that calls "supervisor why" at each EVENT or EVENT:TOOL, in the form that most agents share.
func whyHooks(events ...string) string {
	hooks := ""
	for _, event := range events {
		event, tool, _ := strings.Cut(event, ":")
		hooks += fmt.Sprintf(`%q: [{"matcher": %q, "hooks": [{"type": "command", "command": "%s why --hook %[1]s"}]}],`, event, tool, whyProgram)
	}
	return `"hooks": {` + hooks + `}`
}
