package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

const modelsLastWord = "The scripted work is done."

// scriptedModel speaks enough of the Responses API to have Codex run some
// shell commands, one a turn.
type scriptedModel struct {
	*httptest.Server
	commands []string

	mu       sync.Mutex
	received strings.Builder // every request, whole
}

func newScriptedModel(t *testing.T, commands ...string) *scriptedModel {
	m := &scriptedModel{commands: commands}
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	return m
}

func (m *scriptedModel) heard() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.received.String()
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	fmt.Fprintf(&m.received, "%s %s %v\n%s\n", r.Method, r.URL, r.Header, body)
	m.mu.Unlock()
	if strings.HasSuffix(r.URL.Path, "/accounts/check") {
		fmt.Fprint(w, `{"accounts":[{"id":"a","workspace_backend_origin":"https://backend.invalid","account_routing_override":"NO_CONSTRAINT"}]}`)
		return
	}
	if !strings.HasSuffix(r.URL.Path, "/responses") {
		http.NotFound(w, r)
		return
	}
	item := fmt.Sprintf(`{"type":"message","role":"assistant","id":"m","content":[{"type":"output_text","text":%q}]}`, modelsLastWord)
	if turn := strings.Count(string(body), `"type":"function_call_output"`); turn < len(m.commands) {
		arguments, _ := json.Marshal(map[string]any{"cmd": m.commands[turn], "login": false, "yield_time_ms": 30_000})
		item = fmt.Sprintf(`{"type":"function_call","call_id":"c%d","name":"exec_command","arguments":%q}`, turn, arguments)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range []string{
		`{"type":"response.created","response":{"id":"r"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		`{"type":"response.completed","response":{"id":"r"}}`,
	} {
		fmt.Fprintf(w, "data: %s\n\n", event)
	}
}
