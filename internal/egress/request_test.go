package egress

import (
	"bufio"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"agent-supervisor/internal/rig"
)

func requestFor(line string) (*Request, error) {
	in, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\r\n\r\n")))
	if err != nil {
		return nil, err
	}
	return &Request{Method: in.Method, URL: in.URL}, nil
}

func TestARequestMustFitHoweverItsPathIsRead(t *testing.T) {
	allowed := calls("GET /v1/**", "POST /v1/tickets", "PUT /users/*/avatar", "* /projects/team%2Fapp/**", "GET /@scope%2f*", "GET /@scope/*", "GET /files/*.tgz")
	for line, want := range map[string]bool{
		"GET /v1": true, "GET /v1/": true, "HEAD /v1/a/b?c=../d": true, "GET /v1/a%2Fb": true, "GET /v1/a%20b;c=d": true, "GET /v1/100%25": true, "GET /v1/.../..a": true,
		"GET /v1/caf%C3%A9": true, "POST /v1/tickets?a=b": true, "PUT /users/me/avatar": true, "DELETE /projects/team%2fapp/x": true, "GET /@scope%2Fname": true,
		"GET /files/a.tgz": true,

		"GET /v1x": false, "GET /V1/a": false, "GET /": false, "GET //v1/a": false, "POST /v1/tickets/1": false, "POST /v1/tickets/": false, "DELETE /v1/a": false,
		"GET /v1/../admin": false, "GET /v1/%2e%2E/admin": false, "GET /v1/..%2fadmin": false, "GET /v1/%252e%252e/admin": false, "GET /v1/..;/admin": false,
		"GET /v1/a%5c..%5c..%5cadmin": false, "GET /v1/..%20/admin": false, "GET /v1/%ef%bc%8e%ef%bc%8e/admin": false, "GET /v1/%c0%ae%c0%ae/admin": false, "GET /v1/a%00": false,
		"PUT /users/me%2Fpassword%2F/avatar": false, "PUT /users//avatar": false, "PUT /users/me%3F/avatar": false, "PUT /users/;/avatar": false,
		"DELETE /projects/team%2Fapp%2F..%2Fother": false, "DELETE /projects/team/app/x": false, "DELETE /projects/team%2Fapp%2Fsub/x": false, "GET /files/key;.tgz": false,
	} {
		r, err := requestFor(line)
		rig.Must(t, err)
		if got := r.Is(allowed...); got != want {
			t.Errorf("%s: %v, want %v", line, got, want)
		}
	}
}

func TestWhatPassesStaysBelowItsPrefixForAnyServer(t *testing.T) {
	pieces := strings.Fields(`/ / / a v1 admin . .. %2e %2E %2f %5c %25 %252e %252f ; ;x %3b %3f %23 %20`)
	// Each step is one that some server or proxy takes.
	steps := []func(string) string{
		unescape,
		func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
		func(p string) string { return strings.Join(withoutParameters(strings.Split(p, "/")), "/") },
		func(p string) string { before, _, _ := strings.Cut(p, "?"); return before },
		path.Clean,
	}
	rapid.Check(t, func(t *rapid.T) {
		escaped := "/v1/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8).Draw(t, "pieces"), "")
		address, err := url.ParseRequestURI(escaped)
		if err != nil || !(&Request{Method: "GET", URL: address}).Is(calls("GET /v1/**")...) {
			return
		}
		read := escaped
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, len(steps)-1), 0, 4).Draw(t, "steps") {
			read = steps[step](read)
		}
		if !strings.HasPrefix(path.Clean(read)+"/", "/v1/") {
			t.Fatalf("%s passes, and can be read as %s", escaped, read)
		}
	})
}
