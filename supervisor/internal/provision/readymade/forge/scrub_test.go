package forge

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTokensAreScrubbed(t *testing.T) {
	long := strings.Repeat("x", 10000)
	for _, c := range []struct{ kind, body, want string }{
		{"application/json", `{"a":"b","temp_clone_token":"SECRET","c":1}`, `{"a":"b","temp_clone_token":"","c":1}`},
		{"application/json; charset=utf-8", "[{\n  \"runners_token\" : \"SECRET\"\n}]", "[{\n  \"runners_token\" : \"\"\n}]"},
		{"application/vnd.github.object", `{"download_url":"https://h/a?token=SECRET","url":"u?ref=x"}`, `{"download_url":"https://h/a","url":"u?ref=x"}`},
		{"", `{"download_url":"` + long + `?` + long + `","b":"` + long + `"}`, `{"download_url":"` + long + `","b":"` + long + `"}`},
		{"application/json", `{"temp_clone_token":null,"a":"kept"}`, ""},
		{"application/json", `{"name":"runners_token","a":"kept"}`, ""},
		{"application/json", `{"body":"see \"runners_token\": \"kept\""}`, ""},
		{"application/vnd.github.raw+json", `{"runners_token":"in a file"}`, ""},
	} {
		if c.want == "" {
			c.want = c.body
		}
		for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
			reply, _ := scrubbed(request("GET /"), func(*http.Request) (*http.Response, error) {
				return &http.Response{Header: http.Header{"Content-Type": {c.kind}}, Body: io.NopCloser(wrap(strings.NewReader(c.body)))}, nil
			})
			if got, err := io.ReadAll(wrap(reply.Body)); err != nil || string(got) != c.want {
				t.Errorf("%.80s: got %.80s, %v", c.body, got, err)
			}
		}
	}
}
