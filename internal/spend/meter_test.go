package spend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

// pause is a part of a reply in which nothing comes.
type pause time.Duration

func (p pause) Read([]byte) (int, error) {
	time.Sleep(time.Duration(p))
	return 0, io.EOF
}

func TestWhatAReplyDoesNotCountIsEstimated(t *testing.T) {
	const input = (len(askedBody) + 2) / 3
	words := quote(strings.Repeat("abc", 100))
	chunk := `{"id":"c","model":"gpt","choices":[{"delta":{"role":"assistant","content":` + words + `}}]}`
	cut := iotest.ErrReader(context.Canceled)
	read := func(text string) io.Reader { return strings.NewReader(text) }
	then := io.MultiReader
	for _, c := range []struct {
		name, request       string
		body                io.Reader
		reported, estimated int
	}{
		{"completions with no usage", askedBody, read(sse(chunk, chunk, "[DONE]")), 0, input + 200},
		{"usage that is all zeros", askedBody, read(sse(chunk, `{"usage":{"prompt_tokens":0,"completion_tokens":0}}`)), 0, input + 100},
		{"reasoning that is not shown", askedBody, then(pause(20*time.Second), read(sse(chunk))), 0, input + 100 + 2000},
		{"no more reasoning than was allowed", askedBody, then(read(sse(`{"response":{"id":"r"}}`)), pause(time.Hour), cut), 0, input + 1 + 5000},
		{"a message that is cut", askedBody, then(read(sse(messageStart, `{"delta":{"text":`+words+`}}`)), pause(3*time.Second), cut), 3211, 100 + 300},
		{"a message that ends early", askedBody, read(sse(messageStart, `{"delta":{"text":`+words+`}}`)), 3211, 100},
		{"Gemini cut as it thinks", askedBody, then(read(sse(`{"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":1}}`)), pause(time.Second), cut), 10, 100},
		{"a cut after the figures", askedBody, then(pause(time.Minute), read(sse(`{"response":{`+responsesUsage+`}}`)), cut), 120, 0},
		{"output alone", askedBody, read(`{"usage":{"output_tokens":7}}`), 7, input},
		{"a cut of what is not streamed", `{"max_tokens":700,"n":2}`, cut, 0, 8 + 1400},
		{"a job in the background", `{"background":true}`, read(`{"status":"queued","usage":null}`), 0, 7 + usualOutput},
		{"unknown JSON", askedBody, read(`{"answer":` + words + `}`), 0, input + 100},
		{"unknown bytes", askedBody, io.LimitReader(endless(1), 3000), 0, input + 1000},
		{"embeddings with no figures", askedBody, read(`{"embedding":{"values":[0.1,0.2]}}`), 0, input},
		{"a picture in the request", `{"source":{"data":"` + strings.Repeat("A", 100_000) + `"}}`, read("{}"), 0, 8 + 1000},
		{"nothing at all", "", read(""), 0, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			usage := pass(t, new(Meter), c.request, success(c.body))
			if usage.Estimated != uint64(c.estimated) || usage.Total != uint64(c.reported+c.estimated) {
				t.Errorf("%s: got %+v, want %d and an estimate of %d", c.name, usage.Tokens, c.reported, c.estimated)
			}
		})
	}
}

func costing(model string, tokens int) *http.Response {
	return success(strings.NewReader(fmt.Sprintf(`{"model":%q,"usage":{"input_tokens":%d}}`, model, tokens)))
}

func TestAConversationThatTheServerKeepsIsEstimatedToo(t *testing.T) {
	m := new(Meter)
	pass(t, m, askedBody, costing("m", 90_000))
	if usage := pass(t, m, `{"previous_response_id":"r"}`, success(strings.NewReader("{}"))); usage.Estimated < 90_000 {
		t.Errorf("got %+v", usage.Tokens)
	}
}

func TestErrorsCostNothing(t *testing.T) {
	overloaded := costing("m", 5)
	overloaded.StatusCode = 529
	for _, reply := range []*http.Response{
		overloaded,
		success(strings.NewReader(sse(`{"type":"error","error":{"message":"Overloaded"}}`))),
		success(strings.NewReader(sse(`{"type":"response.failed","response":{"usage":null,"output":[],"error":{"code":"server_error"}}}`))),
	} {
		if usage := pass(t, new(Meter), askedBody, reply); usage != nil {
			t.Errorf("got %+v", usage)
		}
	}
}

func TestModelsAreBoundedInNumberAndLength(t *testing.T) {
	m := new(Meter)
	for i := range 99 {
		pass(t, m, askedBody, costing(fmt.Sprint(i, strings.Repeat("é", 100)), 1))
	}
	usage, _ := m.Usage()
	others, last := usage.Models[0], usage.Models[len(usage.Models)-1]
	if len(usage.Models) != maxModels+1 || others.Model != otherModels || others.Total != 99-maxModels || usage.Total != 99 || len(last.Model) > maxName+3 {
		t.Errorf("got %+v", usage)
	}
}

func TestManyRequestsAtOnceGetNoFurtherThanOneByOne(t *testing.T) {
	for _, c := range []struct {
		limit, setup, passed uint64
		took                 time.Duration
	}{
		{limit: 1000, passed: 2, took: 2 * time.Second},
		{limit: 1200, passed: 2, took: 2 * time.Second},
		{limit: 1201, passed: 3, took: 3 * time.Second},
		{limit: 1000, setup: 400, passed: 1, took: time.Second},
		// Far from a limit, none waits for another.
		{limit: 2e6, passed: 50, took: time.Second},
		{passed: 50, took: time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			m, began := new(Meter), time.Now()
			m.SetLimit(c.limit, c.setup)
			var all sync.WaitGroup
			for range 50 {
				all.Go(func() {
					call, err := m.Admit(t.Context(), ReadRequest("", "", askedBody))
					if errors.Is(err, ErrLimit) {
						return
					}
					time.Sleep(time.Second)
					reply, _ := call.Send(new(http.Request), func(*http.Request) (*http.Response, error) { return costing("m", 600), nil })
					_ = reply.Body.Close()
					call.End(unredacted)
				})
			}
			all.Wait()
			if usage, _ := m.Usage(); usage.Total != 600*c.passed || usage.Refused != 50-c.passed || time.Since(began) != c.took {
				t.Errorf("%+v: got %+v after %v", c, usage, time.Since(began))
			}
		})
	}
}

func TestARequestIsReadAsAServerWould(t *testing.T) {
	for body, want := range map[string]bool{
		`{"background":true}`: true, `{"backgroun\u0064": true}`: true, `{"background":true,"background":false}`: true,
		`{"background":false}`: false, `{"background":"transparent"}`: false, `{"input":[{"background":true}]}`: false,
	} {
		if got := ReadRequest("", "", body).Background; got != want {
			t.Errorf("%s: in the background: %v", body, got)
		}
	}
	if r := ReadRequest("/v1beta/models/gemini-pro:streamGenerateContent", "", `{"contents":[{"parts":[{"text":"x"}]}]}`); r.Model != "gemini-pro" || !r.streamed || !r.Prompts {
		t.Errorf("got %+v", r)
	}
}
