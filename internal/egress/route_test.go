package egress

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

const realKey = "sk-made-up-8Hq2Lw5Zr7Tn4Vb9"

// modelWorld has a route to a model on a private address, and no allow list.
type modelWorld struct {
	*world
	// seen has what reached the model: method, URL, chosen headers and body.
	seen []string
}

func newModelWorld(t testing.TB, key string, answer http.HandlerFunc, adjust ...func(*policy.Network)) *modelWorld {
	w := &modelWorld{world: newWorld(t)}
	w.env["MODEL_KEY"], w.names["model.test"] = key, []string{"10.1.2.3"}
	w.serve("10.1.2.3:80", func(reply http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		parts := []string{r.Method, r.Host + r.RequestURI}
		for _, name := range []string{"Authorization", "X-Api-Key", "X-Note", "Content-Encoding"} {
			parts = append(parts, r.Header[name]...)
		}
		if r.ContentLength != int64(len(body)) {
			t.Errorf("%d bytes came with a length of %d", len(body), r.ContentLength)
		}
		note(w.world, &w.seen, strings.TrimSpace(strings.Join(append(parts, string(body)), " ")))
		if answer != nil {
			answer(reply, r)
		}
	})
	n := allowing()
	n.Routes = []policy.Route{{Name: "m", Upstream: "http://model.test/v1/", URLEnv: "MODEL_URL", KeyEnv: "MODEL_KEY", Header: "Authorization"}}
	for _, f := range adjust {
		f(&n)
	}
	w.start(n)
	return w
}

// post takes headers as name, value, name, value.
func (w *modelWorld) post(path string, body []byte, headers ...string) *http.Response {
	w.Helper()
	request, err := http.NewRequest(http.MethodPost, w.unitEnv["MODEL_URL"]+path, bytes.NewReader(body))
	rig.Must(w, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	reply, err := new(http.Transport).RoundTrip(request)
	rig.Must(w, err)
	return reply
}

func (w *modelWorld) raw(line string) string {
	w.Helper()
	base, err := url.Parse(w.unitEnv["MODEL_URL"])
	rig.Must(w, err)
	return w.ask(base.Host, line+" HTTP/1.1\r\nHost: other.test\r\nConnection: Authorization\r\n\r\n")
}

func TestARouteSwapsTheDummyKeyAndRedactsTheRequest(t *testing.T) {
	w := newModelWorld(t, realKey+"\r\n", nil)
	if env := fmt.Sprint(w.unitEnv); strings.Contains(env, realKey) || w.unitEnv["MODEL_KEY"] == "" {
		t.Errorf("the unit got %s", env)
	}
	body := fmt.Sprintf(`{"a":%q,"b":%q}`, canary, secret)
	reply := w.post("/x/"+canary+"?a="+secret+"&b="+url.QueryEscape(secret), []byte(body), "Authorization", "Bearer "+w.unitEnv["MODEL_KEY"], "X-Note", canary)
	w.wantText(w.summary(reply), "200 ")
	w.wantList(&w.seen, "POST model.test/v1/x/[REDACTED:BAIT]?a=%5BREDACTED%3ATOKEN%5D&b=%5BREDACTED%3ATOKEN%5D Bearer "+realKey+
		` [REDACTED:BAIT] {"a":"[REDACTED:BAIT]","b":"[REDACTED:TOKEN]"}`)
	w.wantList(&w.leaks, "BAIT model:m", "TOKEN model:m", "TOKEN model:m", "BAIT model:m", "BAIT model:m", "TOKEN model:m")
	w.wantEvents("net.allowed model.test: model route m")
}

func TestTheKeyGoesInTheRoutesOwnHeader(t *testing.T) {
	w := newModelWorld(t, realKey, nil, func(n *policy.Network) { n.Routes[0].Header = "x-api-key" })
	w.summary(w.post("/x?key="+DummyModelKey, nil, "Authorization", "Bearer "+DummyModelKey))
	w.wantText(w.summary(w.post("/x", nil, "X-Api-Key", "a-stranger's")), "403 ", "unset MODEL_KEY")
	w.wantList(&w.seen, "POST model.test/v1/x "+realKey)
}

func TestWithNoKeyTheAgentsOwnLoginPasses(t *testing.T) {
	w := newModelWorld(t, "", nil)
	if _, set := w.unitEnv["MODEL_KEY"]; set {
		t.Error("a dummy key would keep the agent from logging in")
	}
	w.summary(w.post("/x", []byte(secret), "Authorization", "Bearer "+secret))
	w.wantText(w.summary(w.post("/x", nil, "Authorization", "Bearer "+canary)), "403 ", "a credential of its own")
	w.wantList(&w.seen, "POST model.test/v1/x Bearer "+secret+" [REDACTED:TOKEN]")
	w.wantList(&w.leaks, "TOKEN model:m", "BAIT model:m")
}

func TestNothingInARequestSteersTheKeyElsewhere(t *testing.T) {
	w := newModelWorld(t, realKey, func(reply http.ResponseWriter, r *http.Request) {
		http.Redirect(reply, r, "http://other.test/", http.StatusTemporaryRedirect)
	})
	w.names["other.test"] = []string{publicAddress}
	for _, line := range []string{"GET /v1/x", "GET http://other.test/v1/x", "GET /v1//other.test/x", "GET /v1/@other.test"} {
		w.wantText(w.raw(line), "307 ")
	}
	for _, line := range []string{"GET //other.test/v1", "GET /admin", "GET /v1x", "GET /v1/../admin", "GET /v1/%2e%2e/admin", "GET /v1/%252e%252e/admin", "GET /v1/x%5c..%5cadmin"} {
		w.wantText(w.raw(line), "404 ")
	}
	for _, line := range []string{"TRACE /v1/x", "CONNECT other.test:80"} {
		w.wantText(w.raw(line), "405 ")
	}
	key := " Bearer " + realKey
	w.wantList(&w.seen, "GET model.test/v1/x"+key, "GET model.test/v1/x"+key, "GET model.test/v1//other.test/x"+key, "GET model.test/v1/@other.test"+key)
	if got := fmt.Sprint(w.resolved, w.dialled); strings.Contains(got, "other.test") || strings.Contains(got, publicAddress) {
		t.Errorf("went to %s", got)
	}
}

func TestAReplyStreamsAndNeverShowsTheKey(t *testing.T) {
	read := make(chan struct{})
	w := newModelWorld(t, realKey, func(reply http.ResponseWriter, r *http.Request) {
		reply.Header().Set("X-Echo", realKey)
		fmt.Fprint(reply, "data: {}\n\nwrong key ", realKey[:9])
		_ = http.NewResponseController(reply).Flush()
		select {
		case <-read:
		case <-r.Context().Done():
		}
		fmt.Fprint(reply, realKey[9:], ", not sk-")
	})
	reply := w.post("/x", nil)
	first := make([]byte, len("data: {}\n\n"))
	_, err := io.ReadFull(reply.Body, first)
	rig.Must(t, err)
	close(read)
	w.wantText(string(first)+w.summary(reply)+reply.Header.Get("X-Echo"), "data: {}\n\n200 wrong key [REDACTED:MODEL_KEY], not sk-[REDACTED:MODEL_KEY]")
}

func TestABodyPassesOnlyIfItCanBeRedacted(t *testing.T) {
	text := []byte("see " + base64.StdEncoding.EncodeToString([]byte(canary[:27])) + ".")
	var deflated bytes.Buffer
	deflater := zlib.NewWriter(&deflated)
	_, err := deflater.Write(text)
	rig.Must(t, errors.Join(err, deflater.Close()))
	encoder, err := zstd.NewWriter(nil)
	rig.Must(t, err)
	zipped := rig.Gzip(t, text)
	for encoding, body := range map[string][]byte{"GZIP": zipped, "deflate": deflated.Bytes(), "zstd": encoder.EncodeAll(text, nil)} {
		w := newModelWorld(t, "", nil)
		w.summary(w.post("/x", body, "Content-Encoding", encoding))
		w.wantList(&w.seen, "POST model.test/v1/x see [REDACTED:BAIT].")
	}

	w := newModelWorld(t, "", nil)
	w.wantText(w.summary(w.post("/x", text, "Content-Encoding", "br")), "415 ", "cannot be redacted")
	w.wantText(w.summary(w.post("/x", rig.Gzip(t, zipped), "Content-Encoding", "gzip", "Content-Encoding", "gzip")), "415 ")
	w.wantText(w.summary(w.post("/x", zipped[:len(zipped)-3], "Content-Encoding", "gzip")), "400 ")
	w.wantText(w.summary(w.post("/x", bytes.Repeat(encoder.EncodeAll(make([]byte, 1<<20), nil), 65), "Content-Encoding", "zstd")), "413 ", "64 MiB")
	w.wantText(w.summary(w.post("/x", nil, "Connection", "Upgrade", "Upgrade", "websocket")), "426 ")
	w.wantList(&w.seen)
	// Not the WebSocket, which an agent tries as a matter of course.
	const blocked = "net.blocked model.test: model route m"
	w.wantEvents(blocked, blocked, blocked)
}

func TestBodiesUnderWayShareABudget(t *testing.T) {
	w := newModelWorld(t, "", nil)
	rig.Must(t, w.gateway.bodies.Acquire(t.Context(), bodyBudget-10))
	w.wantText(w.summary(w.post("/x", []byte("more than ten bytes"))), "503 ")
	w.wantText(w.summary(w.post("/x", []byte("fits"))), "200 ")
	w.gateway.Close()
	if !w.gateway.bodies.TryAcquire(10) {
		t.Error("the budget was not given back")
	}
}

func TestOnASharedLoopbackOnlyTheUnitKnowsTheRoute(t *testing.T) {
	w := newModelWorld(t, realKey, nil, func(n *policy.Network) { n.Mode = policy.HostNetwork })
	w.wantText(w.raw("GET /v1/x"), "404 ")
	w.summary(w.post("/x", nil))
	w.wantList(&w.seen, "POST model.test/v1/x Bearer "+realKey)
	w.wantText(fmt.Sprint(w.gateway.Notes()), "shares the host's network")
}

func FuzzARequestStaysBelowTheUpstream(f *testing.F) {
	for _, seed := range []string{"/v1/a%2Fb?c=d", "/v1/../x", "http://other.test/v1", "/v1?#@other.test", "x:/v1"} {
		f.Add(seed)
	}
	g, err := newWorld(f).newGateway(policy.Network{Routes: []policy.Route{{Upstream: "https://model.test/v1"}}})
	rig.Must(f, err)
	f.Fuzz(func(t *testing.T, uri string) {
		in, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET " + uri + " HTTP/1.1\r\n\r\n")))
		if err != nil {
			return
		}
		if out, err := g.routes[0].address(in.URL); err == nil {
			sent, err := url.Parse(out.String())
			if err != nil || sent.Host != "model.test" || !strings.HasPrefix(sent.JoinPath("x").Path, "/v1/") {
				t.Errorf("%q goes to %q (%v)", uri, out, err)
			}
		}
	})
}
