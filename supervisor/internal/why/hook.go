package why

import (
	"encoding/json"
	"io"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/agents"
)

// maxEdits keeps a question about a large patch within its limit.
const maxEdits = 200

// hook answers one of an agent's events.
func hook(socket, event string, stdin io.Reader, stdout io.Writer) error {
	call := agents.HookCall{Event: event}
	// Fields of another shape are left empty, and callers that do not say who they are count as one conversation.
	_ = json.NewDecoder(stdin).Decode(&call)
	var answer strings.Builder
	if err := ask(socket, questionOf(call), &answer); err != nil || answer.Len() == 0 {
		return err
	}
	for _, a := range agents.All() {
		if a.Reply == nil {
			continue
		}
		if reply := a.Reply(call, answer.String()); reply != nil {
			return json.NewEncoder(stdout).Encode(reply)
		}
	}
	context := map[string]string{"additionalContext": answer.String(), "hookEventName": event}
	return json.NewEncoder(stdout).Encode(map[string]map[string]string{"hookSpecificOutput": context})
}

func questionOf(c agents.HookCall) question {
	starts := strings.HasSuffix(c.Event, "Start")
	q := question{Rules: starts, Refusals: !starts, Listener: c.Session + c.SessionID + "/" + c.Subagent}
	for _, a := range agents.All() {
		if a.Edits != nil && q.Edits == nil {
			q.Edits = a.Edits(c)
		}
	}
	if q.Edits == nil && c.Input.Path != "" && strings.Contains(c.Response.Error.Message, "EROFS") {
		q.Edits, q.Failed = []string{c.Input.Path}, true
	}
	q.Edits = q.Edits[:min(len(q.Edits), maxEdits)]
	for i, path := range q.Edits {
		q.Edits[i] = resolve(c.Dir, path)
	}
	return q
}

func resolve(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
