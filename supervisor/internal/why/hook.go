package why

import (
	"encoding/json"
	"io"
	"path/filepath"
	"strings"
	"unicode"
)

// maxEdits keeps a question about a large patch within its limit.
const maxEdits = 200

// hookCall is what agents tell a hook, as far as it matters here.
type hookCall struct {
	Session        string `json:"session_id"`
	CopilotSession string `json:"sessionId"`
	Subagent       string `json:"agent_id"`
	Dir            string `json:"cwd"`
	Input          struct {
		Patch string `json:"command"`
		Path  string `json:"file_path"`
	} `json:"tool_input"`
	Response struct {
		Error struct{ Message string }
	} `json:"tool_response"`
}

// hook answers one of an agent's events.
func hook(socket, event string, stdin io.Reader, stdout io.Writer) error {
	var call hookCall
	// Fields of another shape are left empty, and callers that do not say who they are count as one conversation.
	_ = json.NewDecoder(stdin).Decode(&call)
	var answer strings.Builder
	if err := ask(socket, call.question(event), &answer); err != nil || answer.Len() == 0 {
		return err
	}
	// Of a tool that failed, Gemini passes on only the error, which a hook can replace.
	if failure := call.Response.Error.Message; event == "AfterTool" && failure != "" {
		return json.NewEncoder(stdout).Encode(map[string]string{"decision": "deny", "reason": failure + "\n" + answer.String()})
	}
	context := map[string]string{"additionalContext": answer.String()}
	// Copilot's events begin in lower case, and take the text with nothing around it.
	if strings.IndexFunc(event, unicode.IsLower) == 0 {
		return json.NewEncoder(stdout).Encode(context)
	}
	context["hookEventName"] = event
	return json.NewEncoder(stdout).Encode(map[string]map[string]string{"hookSpecificOutput": context})
}

func (c hookCall) question(event string) question {
	starts := strings.HasSuffix(event, "Start")
	q := question{Rules: starts, Refusals: !starts, Listener: c.Session + c.CopilotSession + "/" + c.Subagent}
	switch {
	case event == "PreToolUse":
		// Codex runs no hook after a patch that fails, so this one comes before.
		q.Edits = []string{}
		for line := range strings.Lines(c.Input.Patch) {
			verb, path, _ := strings.Cut(strings.TrimSpace(line), ": ")
			if strings.HasPrefix(line, "*** ") && (strings.HasSuffix(verb, " File") || verb == "*** Move to") && len(q.Edits) < maxEdits {
				q.Edits = append(q.Edits, c.resolve(path))
			}
		}
	case c.Input.Path != "" && strings.Contains(c.Response.Error.Message, "EROFS"):
		q.Edits, q.Failed = []string{c.resolve(c.Input.Path)}, true
	}
	return q
}

func (c hookCall) resolve(path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(c.Dir, path)
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
