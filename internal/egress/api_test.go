package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

const dummy = "dummyOfTheTest"

// apiWorld has a credential for api.test, which lies at a private address.
type apiWorld struct {
	*world
	client *http.Client
	// seen has what reached the server: method, URL, the headers that tests set, and body.
	seen []string
}

func calls(lines ...string) (all []policy.Call) {
	for _, line := range lines {
		method, path, _ := strings.Cut(line, " ")
		all = append(all, policy.Call{Method: method, Path: path})
	}
	return all
}

func testAPI() API {
	return API{
		Name: "api", Sites: []Site{{Name: "api.test", Port: 443}}, Keys: []Key{keys.Fixed("KEY", dummy, realKey)},
		Judge: Only(calls("GET /v1/**", "POST /v1/tickets")...),
	}
}

func newAPIWorld(t testing.TB, answer http.HandlerFunc, n policy.Network, apis ...API) *apiWorld {
	w := &apiWorld{world: newWorld(t)}
	authority := rig.NewAuthority(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		parts := []string{r.Method, r.Host + r.RequestURI}
		for _, name := range slices.Sorted(maps.Keys(r.Header)) {
			if !slices.Contains([]string{"Accept-Encoding", "Content-Length", "Content-Type", "User-Agent"}, name) {
				parts = append(parts, name+"="+r.Header.Get(name))
			}
		}
		note(w.world, &w.seen, strings.TrimSpace(strings.Join(append(parts, string(body)), " ")))
		if answer != nil {
			answer(reply, r)
		}
	}))
	server.TLS, server.Config.ErrorLog = authority.Config(), log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	w.names["api.test"], w.servers["10.1.2.3:443"] = []string{"10.1.2.3"}, server.Listener.Addr().String()
	w.apis, w.authorities = apis, authority.PEM
	w.start(n)
	proxy, err := url.Parse(w.unitEnv["HTTPS_PROXY"])
	rig.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(w.trusted)
	transport := &http.Transport{Proxy: http.ProxyURL(proxy), TLSClientConfig: &tls.Config{RootCAs: roots}}
	t.Cleanup(transport.CloseIdleConnections)
	w.client = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return w
}

// send takes a method and a path, and headers as name, value, name, value.
func (w *apiWorld) send(line, body string, headers ...string) *http.Response {
	w.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequest(method, "https://api.test"+path, strings.NewReader(body))
	rig.Must(w, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	reply, err := w.client.Do(request)
	rig.Must(w, err)
	return reply
}

func (w *apiWorld) call(line, body string, headers ...string) string {
	w.Helper()
	return w.summary(w.send(line, body, append(headers, "Authorization", "Bearer "+dummy)...))
}

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

func TestAKeyGoesInOnePlaceThatIsMeantForKeys(t *testing.T) {
	for _, c := range []struct {
		line    string
		headers []string
		want    string
	}{
		{"GET /v1/x", []string{"Authorization", "token " + dummy}, "GET api.test/v1/x Authorization=token KEY"},
		{"GET /v1/x", []string{"Authorization", basic("me:" + dummy)}, "GET api.test/v1/x Authorization=" + basic("me:"+realKey)},
		{"GET /v1/x", []string{"Authorization", basic(secret + ":" + dummy)}, "GET api.test/v1/x Authorization=" + basic("[REDACTED:TOKEN]:"+realKey)},
		{"GET /v1/x", []string{"X-Corp-Token", dummy}, "GET api.test/v1/x X-Corp-Token=KEY"},
		{"GET /v1/x", []string{"Cookie", "a=1; id=" + dummy}, "GET api.test/v1/x Cookie=a=1; id=KEY"},
		{"GET /v1/x?a=%2f&api_key=" + dummy, nil, "GET api.test/v1/x?a=%2f&api_key=KEY"},
		{"GET /v1/x", []string{"Authorization", "Bearer " + dummy, "Connection", "Authorization"}, "GET api.test/v1/x Authorization=Bearer KEY"},
		{"GET /v1/x", nil, "GET api.test/v1/x"},
		{"GET /v1/" + dummy + "?title=" + dummy, []string{"X-Note", dummy, "Idempotency-Key", dummy}, "GET api.test/v1/DUMMY?title=DUMMY Idempotency-Key=DUMMY X-Note=DUMMY"},
		{"GET /v1/x?key=" + dummy, []string{"Authorization", dummy + " " + dummy, "X-Api-Key", dummy, "X-Corp-Token", dummy},
			"GET api.test/v1/x?key=DUMMY Authorization=KEY DUMMY X-Corp-Token=DUMMY"},
	} {
		w := newAPIWorld(t, nil, allowing(), testAPI())
		w.wantText(w.summary(w.send(c.line, "", c.headers...)), "200 ")
		w.wantList(&w.seen, strings.NewReplacer("KEY", realKey, "DUMMY", dummy).Replace(c.want))
	}
}

func TestARequestIsRedactedJudgedAndRecorded(t *testing.T) {
	w := newAPIWorld(t, nil, allowing(), testAPI())
	w.wantText(w.call("POST /v1/tickets?a="+canary, dummy+" "+secret), "200 ")
	w.wantText(w.call("DELETE /v1/tickets", ""), `403 {"error":"supervisor: credential api: DELETE /v1/tickets is not among`, `"message"`)
	w.wantText(w.summary(w.send("DELETE /v1/tickets", "")), "403 ")
	w.wantText(w.summary(w.send("GET /v1/x", "", "Authorization", "Bearer a-stranger's")), "403 ", "a credential of its own")
	w.wantText(w.summary(w.send("GET /v1/x?access_token=another", "")), "403 ", "a credential of its own")
	w.wantText(w.call("GET /v1/x", "", "Host", "other.test"), "421 ")
	w.wantText(w.call("GET /v1/x", "", "Connection", "Upgrade", "Upgrade", "websocket"), "426 ")
	w.wantList(&w.seen, "POST api.test/v1/tickets?a=[REDACTED:BAIT] Authorization=Bearer "+realKey+" "+dummy+" [REDACTED:TOKEN]")
	w.wantList(&w.leaks, "BAIT api:api", "TOKEN api:api")
	w.wantList(&w.deeds, "api: POST api.test/v1/tickets?a=[REDACTED:BAIT] 200")
	const blocked = "net.blocked api.test: credential api"
	w.wantEvents("net.allowed api.test: credential api", blocked, blocked, blocked, blocked, "net.blocked api.test: malformed host")
}

func TestNoRequestPassesForAnother(t *testing.T) {
	const form = "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE\r\n--b--\r\n"
	w := newAPIWorld(t, nil, allowing(), testAPI())
	for _, c := range [][]string{
		{"", "", "X-HTTP-Method-Override", "DELETE"}, {"", "", "X_Http_Method", "DELETE"}, {"", "", "X-Original-URL", "/admin"},
		{"?a=1&%5fmethod=DELETE", ""}, {"", "a=1&_method=DELETE"}, {"", ".method=DELETE", "Content-Type", "application/x-www-form-urlencoded"},
		{"", `{"\u005fmethod": "DELETE"}`, "Content-Type", "application/json"}, {"", form, "Content-Type", "multipart/form-data; boundary=b"},
	} {
		w.wantText(w.call("POST /v1/tickets"+c[0], c[1], c[2:]...), "403 ", "may read another method or path")
	}
	w.wantList(&w.seen)
	w.wantText(w.call("POST /v1/tickets", `{"text": "call a&_method=x", "of": {"_method": 1}}`, "Content-Type", "application/json"), "200 ")
}

func TestAReplyIsRedactedInAllItsParts(t *testing.T) {
	w := newAPIWorld(t, func(reply http.ResponseWriter, r *http.Request) {
		reply.Header().Set("Link", realKey)
		reply.WriteHeader(http.StatusEarlyHints)
		reply.Header().Set("Set-Cookie", "session=1")
		reply.Header().Set("Trailer", "X-Last")
		reply.Header().Set("Content-Encoding", "gzip")
		_, _ = reply.Write(rig.Gzip(t, []byte(r.Header.Get("Range")+r.Header.Get("Authorization")+" "+secret)))
		reply.Header().Set("X-Last", realKey)
	}, allowing(), testAPI())
	reply := w.send("GET /v1/x", "", "Authorization", "Bearer "+dummy, "Range", "bytes=0-9", "Accept-Encoding", "identity")
	got := fmt.Sprint(w.summary(reply), " ", reply.Header["Link"], reply.Trailer["X-Last"], reply.Header["Set-Cookie"])
	if want := "200 Bearer [REDACTED:KEY] [REDACTED:TOKEN] [[REDACTED:KEY]] [[REDACTED:KEY]] []"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHalfAReplyIsAnError(t *testing.T) {
	w := newAPIWorld(t, func(reply http.ResponseWriter, _ *http.Request) {
		reply.Header().Set("Content-Length", "100")
		fmt.Fprint(reply, "half")
	}, allowing(), testAPI())
	reply := w.send("GET /v1/x", "")
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err == nil {
		t.Errorf("%q came as if it were whole", body)
	}
}

func TestARedirectIsNeverFollowed(t *testing.T) {
	w := newAPIWorld(t, func(reply http.ResponseWriter, r *http.Request) {
		http.Redirect(reply, r, r.URL.Query().Get("to"), http.StatusTemporaryRedirect)
	}, allowing("listed.test"), testAPI())
	for to, want := range map[string]string{"/v1/y": "307 ", "https://listed.test/": "307 ", "//other.test/": "--allow-host other.test", "http://api.test/": "403 "} {
		w.wantText(w.call("GET /v1/x?to="+to, ""), want)
	}
	if len(w.seen) != 4 || slices.ContainsFunc(w.resolved, func(name string) bool { return name != "api.test" }) {
		t.Errorf("the server got %q, and %q were looked up", w.seen, w.resolved)
	}
}

func TestAKeyGoesOnlyToAServerThatProvesItsName(t *testing.T) {
	w := newAPIWorld(t, nil, allowing(), testAPI())
	impostor := newAPIWorld(t, nil, allowing(), testAPI())
	w.servers["10.1.2.3:443"] = impostor.servers["10.1.2.3:443"]
	w.wantText(w.call("GET /v1/x", ""), "502 ", "certificate")
	impostor.wantList(&impostor.seen)
}

func TestOnAListedHostOnlyTheKeyIsLimited(t *testing.T) {
	w := newAPIWorld(t, nil, allowing("api.test"), testAPI())
	w.wantText(w.call("DELETE /x", ""), "403 ")
	w.wantText(w.summary(w.send("DELETE /x", secret, "Authorization", "Bearer own")), "200 ")
	w.wantList(&w.seen, "DELETE api.test/x Authorization=Bearer own [REDACTED:TOKEN]")
}

func TestCredentialsOfOneHostKeepTheirOwnRules(t *testing.T) {
	admin := API{Name: "admin", Sites: testAPI().Sites, Keys: []Key{keys.Fixed("ADMIN", "otherDummy", "made-up-admin-key")}, Judge: Only(calls("* /admin", "GET /v1/both")...)}
	w := newAPIWorld(t, nil, allowing(), testAPI(), admin)
	w.wantText(w.call("GET /admin", ""), "403 ")
	w.wantText(w.call("GET /v1/x", "", "X-App-Key", "otherDummy"), "403 ", "credential admin")
	w.wantText(w.call("GET /v1/both", "", "X-App-Key", "otherDummy"), "200 ")
	w.wantText(w.summary(w.send("PUT /admin", "", "X-Api-Key", "otherDummy")), "200 ")
	w.wantList(&w.seen, "GET api.test/v1/both Authorization=Bearer "+realKey+" X-App-Key=made-up-admin-key", "PUT api.test/admin X-Api-Key=made-up-admin-key")
}

// ageingKey has the next of its values each time that one is rejected, and then none.
type ageingKey struct {
	*keys.Key
	values []string
}

func (k *ageingKey) Rejected(string) { k.values = k.values[1:] }

func (k *ageingKey) Value(context.Context) (string, error) {
	if len(k.values) == 0 {
		return "", &program.Failure{Program: "vault", Cause: errors.New("exit status 2"), Said: "sealed"}
	}
	return k.values[0], nil
}

func TestAnExpiredKeyIsRenewedOnceForARequest(t *testing.T) {
	api := testAPI()
	api.Keys = []Key{&ageingKey{keys.Fixed("KEY", dummy, ""), []string{"made-up-first", "made-up-second"}}}
	w := newAPIWorld(t, func(reply http.ResponseWriter, r *http.Request) {
		http.Error(reply, r.Header.Get("Authorization"), http.StatusUnauthorized)
	}, allowing(), api)
	w.wantText(w.call("POST /v1/tickets", "body"), "401 Bearer [REDACTED:KEY]")
	w.wantList(&w.seen, "POST api.test/v1/tickets Authorization=Bearer made-up-first body", "POST api.test/v1/tickets Authorization=Bearer made-up-second body")
	got := w.call("GET /v1/x", "")
	if w.wantText(got, "502 ", "its command vault failed"); strings.Contains(got, "sealed") {
		t.Errorf("the unit heard what the command said: %s", got)
	}
	w.wantList(&w.warnings, "credential api: its command vault failed: exit status 2: sealed")
}

func TestRevokingAHostCutsItsRequests(t *testing.T) {
	w := newAPIWorld(t, func(reply http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(reply).Flush()
		<-r.Context().Done()
	}, allowing(), testAPI())
	reply := w.send("GET /v1/x", "")
	defer reply.Body.Close()
	rig.Must(t, w.gateway.Revoke([]policy.Host{{Name: "api.test"}}, nil))
	if _, err := io.ReadAll(reply.Body); err == nil {
		t.Error("a reply that was cut looks whole")
	}
	if w.gateway.HasCredential("api") {
		t.Error("the credential still works")
	}
	w.wantText(w.connect("api.test:443"), "403 ")
}

func TestTheAuthorityVouchesForItsSitesAlone(t *testing.T) {
	for sites, want := range map[string]string{"api.test": "api.test", "*.corp.test 10.0.0.1": "a.corp.test 10.0.0.1", "::1": "::1"} {
		var all []Site
		for name := range strings.FieldsSeq(sites) {
			all = append(all, Site{Name: name})
		}
		a, err := newAuthority(all)
		rig.Must(t, err)
		if block, rest := pem.Decode(a.pem()); block.Type != "CERTIFICATE" || len(rest) > 0 {
			t.Errorf("the unit would get %s", a.pem())
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(a.pem())
		var vouched []string
		for _, name := range []string{"api.test", "a.corp.test", "bank.test", "10.0.0.1", "10.0.0.2", "::1"} {
			issued, err := a.issue(name)
			rig.Must(t, err)
			leaf, err := x509.ParseCertificate(issued.Certificate[0])
			rig.Must(t, err)
			if _, err := leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: roots}); err == nil {
				vouched = append(vouched, name)
			}
		}
		if got := strings.Join(vouched, " "); got != want {
			t.Errorf("for %s it vouches for %s", sites, got)
		}
	}
}

func TestALargeReplyArrivesWholeAndWithoutWaitingForItsEnd(t *testing.T) {
	piece := strings.Repeat("0123456789", fullPiece)
	read := make(chan struct{})
	w := newAPIWorld(t, func(reply http.ResponseWriter, r *http.Request) {
		fmt.Fprint(reply, strings.Repeat(piece+realKey, 20), piece)
		_ = http.NewResponseController(reply).Flush()
		select {
		case <-read:
		case <-r.Context().Done():
		}
		fmt.Fprint(reply, "end")
	}, allowing(), testAPI())
	reply := w.send("GET /v1/x", "")
	want := strings.Repeat(piece+"[REDACTED:KEY]", 20) + piece[:len(piece)-10]
	got := make([]byte, len(want))
	_, err := io.ReadFull(reply.Body, got)
	rig.Must(t, err)
	close(read)
	if rest := w.summary(reply); string(got) != want || rest != "200 0123456789end" {
		t.Errorf("the reply differs, and ends in %q", rest)
	}
}

func BenchmarkReply(b *testing.B) {
	block := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	w := newAPIWorld(b, func(reply http.ResponseWriter, _ *http.Request) {
		reply.Header().Set("Content-Length", fmt.Sprint(256*len(block)))
		for range 256 {
			_, _ = reply.Write(block)
		}
	}, allowing(), testAPI())
	b.SetBytes(256 << 20)
	for b.Loop() {
		_, _ = io.Copy(io.Discard, w.send("GET /v1/x", "").Body)
	}
}
