package egress

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/spend"
	"agent-supervisor/policy"
)

const (
	prompt = `{"model":"asked","stream":true,"messages":[{"content":"hello"}]}`
	piece  = `data: {"choices":[{"delta":{"content":"word"}}]}` + "\n\n"
	cost   = `data: {"model":"m","usage":{"prompt_tokens":500,"completion_tokens":100}}` + "\n\n"
)

func costly(reply http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(reply, piece+cost) }

func flush(reply http.ResponseWriter, text string) {
	_, _ = io.WriteString(reply, text)
	reply.(http.Flusher).Flush()
}

func (w *world) limit(tokens uint64) { w.gateway.options.Meter.SetLimit(tokens, 0) }

func (w *world) usage() audit.Usage {
	if usage, _ := w.gateway.options.Meter.Usage(); usage != nil {
		return *usage
	}
	return audit.Usage{}
}

// awaitUsage is for a request whose end the client does not see.
func (w *world) awaitUsage() audit.Usage {
	if usage, changed := w.gateway.options.Meter.Usage(); usage == nil {
		<-changed
	}
	return w.usage()
}

func TestAtTheLimitOnlyFreeRequestsPass(t *testing.T) {
	w := newModelWorld(t, realKey, costly)
	w.limit(1000)
	for _, want := range []string{"200 ", "200 ", `400 {"type":"error","error":{"type":"invalid_request_error"`} {
		w.wantText(w.summary(w.post("/messages", []byte(prompt))), want)
	}
	refusal := w.summary(w.post("/messages", []byte(prompt), "Anthropic-Version", "2023-06-01"))
	if body, ok := strings.CutPrefix(refusal, "402 "); !ok || strings.ContainsAny(body, "0123456789") {
		t.Errorf("Claude Code or opencode would retry on %s", refusal)
	}
	for line, want := range map[string]string{
		"POST /v1/messages/count_tokens": "200 ", "GET /v1/models": "200 ", "GET /v1/responses/r": "200 ", "POST /v1/models/g:countTokens": "200 ",
		"POST /v1/anything": "limits.tokens", "POST /v1/messages?/count_tokens": "limits.tokens", "POST /v1/messages%3F/count_tokens": "limits.tokens",
		"GET /v1/messages?$httpMethod=POST": "limits.tokens",
	} {
		w.wantText(line+": "+w.raw(line), want)
	}
	if usage := w.usage(); usage.Total != 1200 || usage.Requests != 2 || usage.Refused != 6 || len(w.seen) != 6 {
		t.Errorf("got %+v after %q", usage, w.seen)
	}
	if slices.ContainsFunc(w.events, func(e audit.Event) bool { return e.Kind.Blocked() }) {
		t.Errorf("the limit is held against the unit: %+v", w.events)
	}
}

func TestThePresetsCallsThatCostTokensAreTheseAlone(t *testing.T) {
	var paid []string
	for _, agent := range agents.All() {
		for _, s := range agent.Services {
			for call := range slices.Chunk(strings.Fields(s.Calls), 2) {
				request, err := http.NewRequest(call[0], strings.ReplaceAll(call[1], "*", "x"), nil)
				rig.Must(t, err)
				r := Request{Method: request.Method, URL: request.URL}
				if s.Model && !r.isFree() {
					paid = append(paid, call[1][strings.LastIndexAny(call[1], "/:")+1:])
				}
				if r.mayBe(laterCalls) {
					t.Errorf("a limit would refuse %s its %s", agent.Name, call)
				}
			}
		}
	}
	slices.Sort(paid)
	const want = "* batchEmbedContents compact completions embedContent embeddings evaluate_safeguards generateContent messages responses search streamGenerateContent transcriptions"
	if got := strings.Join(slices.Compact(paid), " "); got != want {
		t.Errorf("got %s", got)
	}
}

func TestRepliesThatAreHardToCountAreCountedOrEstimated(t *testing.T) {
	for name, c := range map[string]struct {
		answer    http.HandlerFunc
		reported  uint64
		estimated bool
	}{
		"compressed": {reported: 600, answer: func(reply http.ResponseWriter, _ *http.Request) {
			reply.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(reply)
			_, _ = io.WriteString(zipped, cost)
			_ = zipped.Close()
		}},
		"in an unknown encoding": {estimated: true, answer: func(reply http.ResponseWriter, r *http.Request) {
			reply.Header().Set("Content-Encoding", "br")
			costly(reply, r)
		}},
		"never sent": {estimated: true, answer: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		"an error":   {answer: func(reply http.ResponseWriter, _ *http.Request) { http.Error(reply, cost, http.StatusTooManyRequests) }},
	} {
		w := newModelWorld(t, realKey, c.answer)
		w.summary(w.post("/chat/completions", []byte(prompt)))
		w.gateway.Close()
		if usage := w.usage(); usage.Total-usage.Estimated != c.reported || usage.Estimated > 0 != c.estimated {
			t.Errorf("%s: got %+v", name, usage)
		}
	}
	w := newModelWorld(t, realKey, costly)
	clear(w.servers)
	w.wantText(w.summary(w.post("/chat/completions", []byte(prompt))), "502 ")
	if w.gateway.Close(); w.usage().Requests > 0 {
		t.Errorf("a request that never left cost %+v", w.usage())
	}
}

func TestAUnitThatHangsUpBeforeTheFiguresStillPays(t *testing.T) {
	for _, figuresCome := range []bool{true, false} {
		gone := make(chan struct{})
		w := newModelWorld(t, realKey, func(reply http.ResponseWriter, r *http.Request) {
			flush(reply, piece)
			<-gone
			if figuresCome {
				flush(reply, piece+cost)
			}
			<-r.Context().Done()
		})
		reply := w.post("/chat/completions", []byte(prompt))
		_, err := io.ReadFull(reply.Body, make([]byte, len(piece)))
		rig.Must(t, err)
		rig.Must(t, reply.Body.Close())
		close(gone)
		if usage := w.awaitUsage(); figuresCome && usage.Total != 600 || !figuresCome && usage.Estimated < uint64(len(prompt)/3) {
			t.Errorf("the figures come: %v; got %+v", figuresCome, usage)
		}
	}
}

func TestUnderALimitWhatCannotBeCountedIsRefused(t *testing.T) {
	for limit, wants := range map[uint64][2]string{0: {"200 ", "HELLO"}, 1e9: {"cannot be counted toward limits.tokens", "cannot be counted in a tunnel"}} {
		w := newModelWorld(t, realKey, costly, func(n *policy.Network) {
			n.Allow = allowing("model.test 80", "10.1.2.3", "*.openai.com", "other.test").Allow
		})
		w.limit(limit)
		for _, path := range []string{"/batches", "/messages/batches/", "/models/g:batchGenerateContent", "/threads/t/runs", "/threads/runs", "/realtime/client_secrets"} {
			w.wantText(path+": "+w.summary(w.post(path, []byte("{}"))), wants[0])
		}
		w.wantText(w.summary(w.post("/responses", []byte(`{"background":true}`))), wants[0])
		w.wantText(w.summary(w.post("/responses", nil, "Connection", "Upgrade", "Upgrade", "websocket")), "426 ")

		w.names["api.openai.com"], w.names["other.test"] = []string{"10.1.2.3"}, []string{"10.1.2.3"}
		w.servers["10.1.2.3:80"] = w.listen(shout)
		w.wantText(w.connect("model.test:80"), wants[1])
		w.wantText(w.connect("api.openai.com:80"), wants[1])
		w.wantText(w.connect("other.test:80"), "HELLO")
	}
}

func TestUnderALimitALocalModelIsNotReachedByItsPort(t *testing.T) {
	for limit, want := range map[uint64]string{0: "net.allowed localhost:7000: localhost:7000", 1e9: "net.blocked localhost:7000: limits.tokens"} {
		w := newModelWorld(t, realKey, costly, func(n *policy.Network) {
			n.Allow, n.Routes[0].Upstream = allowing("localhost 7000").Allow, "http://127.0.0.1:7000"
		})
		w.limit(limit)
		// The reset may come before the connection is up.
		if conn, err := net.Dial("tcp", w.inside[7000]); err == nil {
			_, _ = io.ReadAll(conn)
			_ = conn.Close()
		}
		w.wantEvents(want)
	}
}

func TestAModelThatIsReachedWithACredentialCounts(t *testing.T) {
	api := testAPI()
	api.Judge = nil
	w := newAPIWorld(t, costly, allowing(), api)
	w.limit(1000)
	w.wantText(w.call("POST /v1/ask", prompt), "200 ")
	w.wantText(w.call("POST /deployments/d/chat/completions", `{}`), "200 ")
	w.wantText(w.call("POST /v1/messages", prompt), "400 ", "limits.tokens")
	for _, line := range []string{"POST /v1/messages", "POST /v1/batches", "POST /v1/cars"} {
		w.wantText(w.call(line, `{"model":"T","text":"no prompt"}`), "200 ")
	}
	if usage := w.usage(); usage.Total != 1200 {
		t.Errorf("got %+v", usage)
	}
}

// The server may know the model from a stored prompt, a deployment or a default, and the words from an earlier reply.
func TestARequestNeedNotNameItsModelToCount(t *testing.T) {
	for _, c := range []struct {
		host, path, body string
		counts           bool
	}{
		{"gateway.test", "/v1/responses", `{"prompt":{"id":"p"}}`, true},
		{"gateway.test", "/responses", `{"model":"m","previous_response_id":"r"}`, true},
		{"gateway.test", "/surveys/1/responses", `{"input":"yes"}`, false},
		{"corp.openai.azure.com", "/openai/deployments/d/embeddings", `{"input":["x"]}`, true},
		{"generativelanguage.googleapis.com", "/v1beta/interactions", `{"agent":"a","input":"x"}`, true},
		{"us-aiplatform.googleapis.com", "/v1/publishers/google/models/embed:predict", `{"instances":[{"content":"x"}]}`, true},
		{"us-aiplatform.googleapis.com", "/v1/datasets", `{"displayName":"x"}`, false},
		{"api.githubcopilot.com", "/mcp/", `{"method":"tools/call","params":{"input":"x"}}`, false},
	} {
		x := exchange{gateway: &Gateway{options: Options{Meter: new(spend.Meter)}}, target: target{c.host, 443}, service: new(service)}
		x.request = Request{Method: http.MethodPost, URL: &url.URL{Path: c.path}, Body: c.body}
		if call, err := x.admitCall(t.Context()); err != nil || (call != nil) != c.counts {
			t.Errorf("%+v: got %v, %v", c, call != nil, err)
		}
	}
}

func TestAKeyInAModelsNameIsRedacted(t *testing.T) {
	w := newModelWorld(t, realKey, func(reply http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(reply, `{"model":"%s%s","usage":{"input_tokens":1}}`, strings.Repeat("m", 80), realKey)
	})
	w.summary(w.post("/messages", nil))
	w.wantText(w.usage().Models[0].Model, "m[REDACTED:")
}

// inStep returns a function that has the model send a chunk, and says how long that took to arrive.
func inStep(t testing.TB, path string) (w *modelWorld, step func(chunk string) time.Duration) {
	chunks, sent := make(chan string), make(chan time.Time, 1)
	w = newModelWorld(t, realKey, func(reply http.ResponseWriter, _ *http.Request) {
		flush(reply, "")
		for chunk := range chunks {
			sent <- time.Now()
			flush(reply, chunk)
		}
	})
	t.Cleanup(func() { close(chunks) })
	w.limit(1e9)
	body := bufio.NewReader(w.post(path, []byte(prompt)).Body)
	return w, func(chunk string) time.Duration {
		chunks <- chunk
		got := make([]byte, len(chunk))
		if _, err := io.ReadFull(body, got); err != nil || string(got) != chunk {
			t.Fatalf("got %q, %v; want %q", got, err, chunk)
		}
		return time.Since(<-sent)
	}
}

func TestEachChunkArrivesBeforeTheNextIsSent(t *testing.T) {
	w, step := inStep(t, "/chat/completions")
	// None ends in what could start the key, which the redactor would hold.
	for _, chunk := range []string{piece, "da", `ta: {"choices":[{"delta":{"content":"half a`, ` word"}}]}`, "\n", "\n", cost[:45], cost[45:], "data: [DONE]\n\n"} {
		step(chunk)
	}
	if w.gateway.Close(); w.usage().Total != 600 {
		t.Errorf("got %+v", w.usage())
	}
}

// The same chunks take turns on a request that is counted, and on one that is free.
func BenchmarkChunkDelay(b *testing.B) {
	const chunk = `data: {"id":"chatcmpl-0123456789","object":"chat.completion.chunk","created":1700000000,"model":"gpt",` +
		`"choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}` + "\n\n"
	_, counted := inStep(b, "/chat/completions")
	_, free := inStep(b, "/messages/count_tokens")
	var with, without []float64
	for b.Loop() {
		with, without = append(with, float64(counted(chunk))), append(without, float64(free(chunk)))
	}
	b.ReportMetric(rig.Median(with), "ns/counted")
	b.ReportMetric(rig.Median(without), "ns/free")
	b.ReportMetric(rig.Median(with)/rig.Median(without), "counted/free")
}
