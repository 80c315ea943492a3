package spend

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"agent-supervisor/audit"
)

func sse(events ...string) string {
	return "event: e\ndata: " + strings.Join(events, "\n\nevent: e\ndata: ") + "\n\n"
}

// decoy is what a model might write to have its tokens miscounted.
const decoy = `"usage":{"input_tokens":9999,"prompt_tokens":9999},"usageMetadata":{"promptTokenCount":9999},"model":"decoy"`

var (
	decoyText    = quote("\"}}\n\ndata: {" + decoy + "}\n\n\\")
	messageStart = `{"type":"message_start","message":{"model":"claude","content":[],"usage":{"input_tokens":10,"cache_creation_input_tokens":200,` +
		`"cache_read_input_tokens":3000,"cache_creation":{"ephemeral_5m_input_tokens":200},"output_tokens":1}}}`
	messageText    = `{"type":"content_block_delta","delta":{"type":"text_delta","text":` + decoyText + `}}`
	responsesUsage = `"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":60,"cache_write_tokens":10},"output_tokens":20,` +
		`"output_tokens_details":{"reasoning_tokens":15},"total_tokens":120}`
	chatUsage   = `"usage":{"prompt_tokens":100,"completion_tokens":20,"total_tokens":120,"prompt_tokens_details":{"cached_tokens":60}}`
	stepsUsage  = `"usage":{"total_input_tokens":100,"total_cached_tokens":60,"total_output_tokens":20,"total_thought_tokens":7,"total_tool_use_tokens":3,"total_tokens":130}`
	geminiFirst = `{"candidates":[{"content":{"parts":[{"text":` + decoyText + `}]}}],"usageMetadata":{"promptTokenCount":104,"totalTokenCount":104},"modelVersion":"gemini"}`
	geminiLast  = `{"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":60,"candidatesTokenCount":20,"thoughtsTokenCount":7,"toolUsePromptTokenCount":3,` +
		`"totalTokenCount":130,"promptTokensDetails":[{"tokenCount":100}]},"modelVersion":"gemini",` +
		`"candidates":[{"content":{"parts":[{"functionCall":{"args":{` + decoy + `}}}]},"finishReason":"STOP"}]}`
)

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// counted lists replies in the vendors' forms, and their input, output, cache reads and cache writes.
var counted = []struct{ name, body, want string }{
	{"a message", `{"model":"claude","content":[{"type":"tool_use","input":{` + decoy + `}}],` +
		`"usage":{"input_tokens":10,"output_tokens":20,"cache_read_input_tokens":30,"cache_creation_input_tokens":null}}`, "claude 10 20 30 0"},
	{"a streamed message", sse(messageStart, messageText, `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":40}}`,
		`{"type":"message_stop"}`), "claude 10 40 3000 200"},
	{"deltas, which are running totals", sse(messageStart, `{"usage":{"input_tokens":0,"output_tokens":15}}`,
		`{"usage":{"input_tokens":500,"cache_read_input_tokens":3000,"output_tokens":40}}`), "claude 500 40 3000 200"},
	{"compaction and an advisor", sse(messageStart, `{"usage":{"output_tokens":40,"iterations":[{"type":"compaction","input_tokens":9000,"output_tokens":300},`+
		`{"type":"advisor_message","model":"advisor","input_tokens":70,"output_tokens":8},`+
		`{"type":"message","input_tokens":10,"output_tokens":40,"cache_read_input_tokens":3000,"cache_creation_input_tokens":200}]}}`),
		"advisor 70 8 0 0, claude 9010 340 3000 200"},
	{"a response", `{"model":"gpt","error":null,"metadata":{` + decoy + `},` + responsesUsage + `,"output":[{"content":[{"text":` + decoyText + `}]}]}`, "gpt 30 20 60 10"},
	{"a streamed response", sse(`{"type":"response.created","response":{"model":"gpt","usage":null,"tools":[{`+decoy+`}]}}`,
		`{"type":"response.output_text.delta","delta":`+decoyText+`}`, `{"type":"response.completed","response":{`+responsesUsage+`}}`), "gpt 30 20 60 10"},
	{"a completion", `{"model":"gpt","choices":[{"message":{"content":` + decoyText + `}}],` + chatUsage + `}`, "gpt 40 20 60 0"},
	{"a streamed completion", ": waiting\n\n" + sse(`{"model":"gpt","choices":[{"delta":{"content":`+decoyText+`}}],"usage":null}`,
		`{"choices":[],`+chatUsage+`}`, "[DONE]"), "gpt 40 20 60 0"},
	{"embeddings", `{"data":[{"embedding":[0.1,-2e-3]}],"model":"embed","usage":{"prompt_tokens":8,"total_tokens":8}}`, "embed 8 0 0 0"},
	{"only a total", `{"usage":{"total_tokens":8}}`, "asked 8 0 0 0"},
	{"reasoning that is only in the total", `{"usage":{"prompt_tokens":8,"completion_tokens":2,"total_tokens":50}}`, "asked 8 42 0 0"},
	{"a gateway with both vendors' names", `{"usage":{"prompt_tokens":100,"completion_tokens":20,"prompt_tokens_details":{"cached_tokens":60},` +
		`"cache_read_input_tokens":60,"cache_creation_input_tokens":30}}`, "asked 10 20 60 30"},
	{"Gemini", geminiLast, "gemini 43 27 60 0"},
	{"Gemini's events", sse(geminiFirst, geminiLast), "gemini 43 27 60 0"},
	{"Gemini's array", "[" + geminiFirst + "\n,\r\n" + geminiLast + "\n]", "gemini 43 27 60 0"},
	{"Code Assist", sse(`{"response":`+geminiFirst+`,"traceId":"t"}`, `{"response":`+geminiLast+`}`), "gemini 43 27 60 0"},
	{"an interaction", `{"model":"gemini","steps":[{"type":"function_call","arguments":{` + decoy + `}}],` + stepsUsage + `}`, "gemini 43 27 60 0"},
	{"a streamed interaction", sse(`{"event_type":"step.delta","delta":{"text":`+decoyText+`}}`,
		`{"interaction":{"model":"gemini",`+stepsUsage+`},"event_type":"interaction.completed"}`, "[DONE]"), "gemini 43 27 60 0"},
	{"a BOM, and data on several lines", "\ufeffdata:{\"usage\":\r\ndata: {\"input_tokens\":5,\r\n: x\r\ndata: \"output_tokens\": 6.0}}", "asked 5 6 0 0"},
	{"an event that broke off", sse(`{"delta":{"partial_json`, `{"usage":{"input_tokens":5,"output_tokens":6}}`), "asked 5 6 0 0"},
	{"great depth", `{"content":` + strings.Repeat(`[{"a":`, 500) + "1" + strings.Repeat("}]", 500) + `,"usage":{"input_tokens":5,"output_tokens":6}}`, "asked 5 6 0 0"},
	{"absurd figures", `{"usage":{"input_tokens":1e30,"output_tokens":-5}}`, fmt.Sprintf("asked %d 0 0 0", maxCount)},
}

const askedBody = `{"model":"asked","stream":true,"max_tokens":5000,"input":"x"}`

func unredacted(name string) string { return name }

// pass takes one request through a meter.
func pass(t testing.TB, m *Meter, request string, reply *http.Response) *audit.Usage {
	t.Helper()
	call, err := m.Admit(t.Context(), ReadRequest("/v1/x", "", request))
	if err != nil {
		t.Fatal(err)
	}
	reply, _ = call.Send(new(http.Request), func(*http.Request) (*http.Response, error) { return reply, nil })
	_, _ = io.Copy(io.Discard, reply.Body)
	_ = reply.Body.Close()
	call.End(unredacted)
	usage, _ := m.Usage()
	return usage
}

func success(body io.Reader) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}
}

func TestEachVendorsFiguresAreCountedOnce(t *testing.T) {
	for _, c := range counted {
		for how, body := range map[string]io.Reader{
			"whole": strings.NewReader(c.body), "byte by byte": iotest.OneByteReader(strings.NewReader(c.body)),
			"with CRLF": iotest.OneByteReader(strings.NewReader(strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace(c.body))),
			"with CR":   strings.NewReader(strings.NewReplacer("\r\n", "\r", "\n", "\r").Replace(c.body)),
		} {
			usage := pass(t, new(Meter), askedBody, success(body))
			var got []string
			for _, m := range usage.Models {
				got = append(got, fmt.Sprint(m.Model, " ", m.Input, m.Output, m.CacheRead, m.CacheWrite))
			}
			if strings.Join(got, ", ") != c.want || usage.Requests != 1 || usage.Total != usage.Input+usage.Output+usage.CacheRead+usage.CacheWrite {
				t.Errorf("%s, %s: got %+v, want %s", c.name, how, usage, c.want)
			}
		}
	}
}

// endless repeats a byte.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func TestMemoryDoesNotGrowWithAReply(t *testing.T) {
	for _, c := range []struct {
		before string
		filler endless
	}{{`data: {"delta":"`, 'a'}, {`{"`, 'k'}, {`{"model":"`, 'm'}, {`{"a":`, '['}, {`{"usage":{"input_tokens":`, '1'}, {"", 'x'}} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		pass(t, new(Meter), askedBody, success(io.MultiReader(strings.NewReader(c.before), io.LimitReader(c.filler, 4<<20))))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 256<<10 {
			t.Errorf("%s%c... took %d bytes", c.before, c.filler, used)
		}
	}
}

func FuzzAReplyCountsTheSameInAnyPieces(f *testing.F) {
	for _, c := range counted {
		f.Add(c.body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		whole, pieces := newReply(), newReply()
		whole.write([]byte(body))
		for i := range len(body) {
			pieces.write([]byte{body[i]})
		}
		got, want := pieces.reported(""), whole.reported("")
		if !reflect.DeepEqual(got, want) || pieces.written != whole.written || pieces.final != whole.final {
			t.Errorf("byte by byte it is %+v, and whole %+v", got, want)
		}
		if request := ReadRequest("", "", body); request.input > uint64(len(body))+1 {
			t.Errorf("as a request it is %d tokens", request.input)
		}
	})
}

func FuzzNothingThatAModelWritesIsCounted(f *testing.F) {
	f.Add("{" + decoy + "}")
	f.Add("\"}\n\ndata: {" + decoy + "}\n\n")
	f.Fuzz(func(t *testing.T, words string) {
		arguments := []byte("null")
		if json.Valid([]byte(words)) {
			arguments, _ = json.Marshal(json.RawMessage(words))
		}
		content := fmt.Sprintf(`"content":[{"text":%s,"input":%s}]`, quote(words), arguments)
		r := newReply()
		r.write([]byte(sse(`{"model":"m","usage":{"input_tokens":5,"output_tokens":6},` + content + `}`)))
		if got := r.reported(""); len(got) != 1 || got[0] != (audit.ModelUsage{Model: "m", Tokens: audit.Tokens{Total: 11, Input: 5, Output: 6}}) {
			t.Errorf("got %+v", got)
		}
	})
}
