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

// toolCall is one turn of the scripted model. Its arguments are JSON.
type toolCall struct{ namespace, name, arguments string }

// tool makes a call from its name, and the names and values of its arguments in turn.
func tool(name string, pairs ...any) toolCall {
	arguments := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		arguments[fmt.Sprint(pairs[i])] = pairs[i+1]
	}
	encoded, _ := json.Marshal(arguments)
	return toolCall{name: name, arguments: string(encoded)}
}

// scriptedModel speaks enough of four model APIs to have an agent call some tools, one a turn.
type scriptedModel struct {
	*httptest.Server

	mu       sync.Mutex
	calls    []toolCall
	received strings.Builder // every request, whole
	turns    map[int]string  // the request that came after so many calls
}

func newScriptedModel(t *testing.T, calls ...toolCall) *scriptedModel {
	m := &scriptedModel{}
	m.script(calls...)
	m.Server = httptest.NewServer(m)
	t.Cleanup(m.Close)
	return m
}

// script begins a new session.
func (m *scriptedModel) script(calls ...toolCall) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls, m.turns = calls, map[int]string{}
}

func (m *scriptedModel) heard() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.received.String()
}

// after returns the request that followed so many calls.
func (m *scriptedModel) after(calls int) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.turns[calls]
}

// next returns the call that a request is due, and its id, which is empty once the script is over.
func (m *scriptedModel) next(r *http.Request, body string) (call toolCall, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fmt.Fprintf(&m.received, "%s %s %v\n%s\n", r.Method, r.URL, r.Header, body)
	// Agents also ask for titles and summaries, and offer no tools then.
	if !strings.Contains(body, `"tools":[{`) {
		return toolCall{}, ""
	}
	turn := 0
	for turn < len(m.calls) && strings.Contains(body, fmt.Sprintf("scripted%dcall", turn)) {
		turn++
	}
	if m.turns[turn] = body; turn == len(m.calls) {
		return toolCall{}, ""
	}
	return m.calls[turn], fmt.Sprintf("scripted%dcall", turn)
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	call, id := m.next(r, string(body))
	var events []string
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/accounts/check"):
		fmt.Fprint(w, `{"accounts":[{"id":"a","workspace_backend_origin":"https://backend.invalid","account_routing_override":"NO_CONSTRAINT"}]}`)
		return
	case strings.HasSuffix(path, "/responses"):
		events = responsesEvents(call, id)
	case strings.HasSuffix(path, "/messages"):
		events = messagesEvents(call, id)
	case strings.HasSuffix(path, "/chat/completions"):
		events = completionsEvents(call, id)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		events = geminiEvents(call, id)
		if strings.HasPrefix(path, "/v1internal") {
			events[0] = `{"response":` + events[0] + `}`
		}
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		var named struct{ Type string }
		if json.Unmarshal([]byte(event), &named) == nil && named.Type != "" {
			fmt.Fprintf(w, "event: %s\n", named.Type)
		}
		fmt.Fprintf(w, "data: %s\n\n", event)
	}
}

func responsesEvents(call toolCall, id string) []string {
	item := fmt.Sprintf(`{"type":"message","role":"assistant","id":"m","content":[{"type":"output_text","text":%q}]}`, modelsLastWord)
	var patch struct{ Input string }
	_ = json.Unmarshal([]byte(call.arguments), &patch)
	switch {
	case patch.Input != "":
		item = fmt.Sprintf(`{"type":"custom_tool_call","call_id":%q,"name":%q,"input":%q}`, id, call.name, patch.Input)
	case call.namespace != "":
		item = fmt.Sprintf(`{"type":"function_call","call_id":%q,"namespace":%q,"name":%q,"arguments":%q}`, id, call.namespace, call.name, call.arguments)
	case id != "":
		item = fmt.Sprintf(`{"type":"function_call","id":"f","status":"completed","call_id":%q,"name":%q,"arguments":%q}`, id, call.name, call.arguments)
	}
	events := []string{
		`{"type":"response.created","response":{"id":"r","created_at":1,"model":"scripted"}}`,
		`{"type":"response.output_item.added","output_index":0,"item":` + strings.Replace(item, modelsLastWord, "", 1) + `}`,
	}
	if id == "" {
		events = append(events, fmt.Sprintf(`{"type":"response.output_text.delta","item_id":"m","delta":%q}`, modelsLastWord))
	}
	return append(events,
		`{"type":"response.output_item.done","output_index":0,"item":`+item+`}`,
		`{"type":"response.completed","response":{"id":"r","usage":{"input_tokens":1,"output_tokens":1,"total_tokens":2}}}`)
}

func messagesEvents(call toolCall, id string) []string {
	block, delta, stop := `{"type":"text","text":""}`, fmt.Sprintf(`{"type":"text_delta","text":%q}`, modelsLastWord), "end_turn"
	if id != "" {
		block = fmt.Sprintf(`{"type":"tool_use","id":%q,"name":%q,"input":{}}`, id, call.name)
		delta, stop = fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, call.arguments), "tool_use"
	}
	return []string{
		`{"type":"message_start","message":{"id":"m` + id + `","type":"message","role":"assistant","model":"scripted","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	}
}

func completionsEvents(call toolCall, id string) []string {
	delta, stop := fmt.Sprintf(`"content":%q`, modelsLastWord), "stop"
	if id != "" {
		delta = fmt.Sprintf(`"tool_calls":[{"index":0,"id":%q,"type":"function","function":{"name":%q,"arguments":%q}}]`, id, call.name, call.arguments)
		stop = "tool_calls"
	}
	const chunk = `{"id":"c","object":"chat.completion.chunk","created":1,"model":"scripted","choices":[{"index":0,%s}]}`
	return []string{
		fmt.Sprintf(chunk, `"delta":{"role":"assistant",`+delta+`}`), fmt.Sprintf(chunk, `"delta":{},"finish_reason":"`+stop+`"`), "[DONE]",
	}
}

func geminiEvents(call toolCall, id string) []string {
	part := fmt.Sprintf(`{"text":%q}`, modelsLastWord)
	if id != "" {
		part = fmt.Sprintf(`{"functionCall":{"id":%q,"name":%q,"args":%s}}`, id, call.name, call.arguments)
	}
	return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":1}}`}
}
