package preset

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/egress"
)

// api returns the one that the unit has at a host.
func (u unit) api(host string) egress.API {
	u.m.t.Helper()
	i := slices.IndexFunc(u.APIs, func(api egress.API) bool { return slices.Contains(api.Sites, egress.Site{Name: host, Port: 443}) })
	if i < 0 {
		u.m.t.Fatalf("no API at %s", host)
	}
	return u.APIs[i]
}

// sites lists each API's name and hosts.
func (u unit) sites() (list string) {
	for _, api := range u.APIs {
		list += api.Name + "("
		for _, site := range api.Sites {
			list += site.Name + ";"
		}
		list += ") "
	}
	return list
}

// valueFor returns what the gateway would send to a host in place of the dummy in text.
func (u unit) valueFor(host, text string) string {
	for _, key := range u.api(host).Keys {
		if key.Find(text) != "" {
			value, err := key.Value(u.m.t.Context())
			u.m.must(err)
			return value
		}
	}
	return ""
}

// server answers every request alike, and notes the body that it was sent.
type server struct {
	status      int
	reply, body string
}

func (s *server) send(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		body, _ := io.ReadAll(r.Body)
		s.body = string(body)
	}
	return &http.Response{StatusCode: s.status, Body: io.NopCloser(strings.NewReader(s.reply))}, nil
}

// call does what the gateway does with "METHOD HOST/PATH BODY", and returns the reply or the refusal.
func (u unit) call(line string, to *server) string {
	words := append(strings.SplitN(line, " ", 3), "")
	address, err := url.Parse("https://" + words[1])
	u.m.must(err)
	header := http.Header{}
	if strings.HasPrefix(words[2], "{") {
		header.Set("Content-Type", "application/json")
	}
	api := u.api(address.Host)
	if err := api.Judge(&egress.Request{Method: words[0], URL: address, Header: header, Body: words[2]}); errors.Is(err, egress.ErrExpected) {
		return "declined"
	} else if err != nil {
		return "refused: " + err.Error()
	}
	r := &http.Request{Method: words[0], URL: address, Header: header, Body: io.NopCloser(strings.NewReader(words[2]))}
	reply, err := api.Around(r, to.send)
	if err != nil {
		return "failed: " + err.Error()
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.StatusCode, " ", string(body))
}

func TestAServicePassesOnlyWhatItsAgentNeeds(t *testing.T) {
	m := newMachine(t)
	for preset, cases := range map[string]map[string]string{
		"claude-code": {
			"POST api.anthropic.com/v1/messages?beta=true":                                            "200",
			"GET api.anthropic.com/v1/mcp_servers":                                                    "declined",
			"POST api.anthropic.com/v1/messages/../files":                                             "refused",
			"POST api.anthropic.com/api/oauth/claude_cli/create_api_key":                              "refused",
			"POST api.anthropic.com/v1/code/sessions":                                                 "refused",
			"POST platform.claude.com/v1/oauth/token/ grant_type=authorization_code":                  "refused",
			"POST platform.claude.com/v1/oauth/%74oken grant_type=authorization_code":                 "refused",
			"POST platform.claude.com/v1/oauth/token?grant_type=other grant_type=authorization_code":  "refused",
			"POST platform.claude.com/v1/oauth/token grant_type=refresh_token&refresh_token=anothers": "refused",
			"POST platform.claude.com/v1/oauth/token grant_type=authorization_code&expires_in=9":      "refused",
			"POST platform.claude.com/v1/oauth/token {broken":                                         "refused",
		},
		"codex": {
			"POST chatgpt.com/backend-api/codex/responses":                                                "200",
			"GET chatgpt.com/backend-api/conversations":                                                   "refused",
			"POST chatgpt.com/backend-api/wham/tasks":                                                     "refused",
			"POST api.openai.com/v1/organization/admin_api_keys":                                          "refused",
			"POST api.openai.com/v1/realtime/client_secrets":                                              "refused",
			"POST auth.openai.com/oauth/token grant_type=urn:ietf:params:oauth:grant-type:token-exchange": "declined",
		},
		"gemini": {
			"POST cloudcode-pa.googleapis.com/v1internal:streamGenerateContent?alt=sse": "200",
			"GET www.googleapis.com/storage/v1/b":                                       "refused",
		},
		"copilot": {
			"GET api.github.com/copilot_internal/user":     "200",
			"GET api.github.com/copilot_internal/v2/token": "refused",
			"GET api.github.com/repos/a/b/contents/x":      "refused",
			"POST api.github.com/graphql":                  "refused",
			"POST *.githubcopilot.com/mcp/readonly":        "declined",
			"POST *.githubcopilot.com/agents/tasks":        "refused",
		},
	} {
		u := m.start(preset)
		for line, want := range cases {
			if got := u.call(line, &server{status: 200}); !strings.HasPrefix(got, want) {
				t.Errorf("%s: %s, want %s", line, got, want)
			}
		}
	}
}

func TestEveryHostOfAPresetIsAService(t *testing.T) {
	m := newMachine(t)
	for _, preset := range agents.Presets() {
		site, err := m.site(shellIn(preset))
		m.must(err)
		u := m.start(preset)
		for _, host := range site.Policy.Network.Allow {
			has(t, u.sites(), host.Name+";")
		}
		for _, route := range site.Policy.Network.Routes {
			upstream, _ := url.Parse(route.Upstream)
			has(t, u.sites(), route.Name+"("+upstream.Host+";")
		}
		has(t, u.sites(), "!(github.com")
	}
}

func TestAWorkloadMovesAndClosesServices(t *testing.T) {
	m := newMachine(t)
	for network, want := range map[string]string{
		`{disallow: [auth.openai.com, chatgpt.com], routes: {openai: {upstream: "https://gateway.example/v1"}}}`: "openai() ",
		`{disallow: [auth.openai.com], routes: {chatgpt: {upstream: "https://gateway.example/v1"}}}`:             "openai(api.openai.com;) chatgpt() codex(chatgpt.com;*.chatgpt.com;) ",
		`{mode: host}`: "openai(api.openai.com;) chatgpt(chatgpt.com;*.chatgpt.com;) codex(auth.openai.com;) ",
		`{mode: none}`: "",
	} {
		m.trust("version: 1\nworkloads:\n  mine: {extends: codex, network: " + network + "}\n")
		if got := m.start("mine").sites(); got != want {
			t.Errorf("%s: %q, want %q", network, got, want)
		}
	}
}

func TestAKeyGoesOnlyToItsOwnServer(t *testing.T) {
	m := newMachine(t)
	if !m.start("claude-code").api("api.anthropic.com").OwnKeys {
		t.Error("with no key at all, one that is typed in cannot pass")
	}
	m.env["ANTHROPIC_AUTH_TOKEN"], m.env["GH_TOKEN"], m.env["OPENAI_API_KEY"] = "real-bearer", "gho_real", "real-key"
	u := m.start("claude-code")
	has(t, u.valueFor("api.anthropic.com", u.Env["ANTHROPIC_AUTH_TOKEN"]), "real-bearer")
	has(t, fmt.Sprint(u.Env, u.notes(), u.api("api.anthropic.com").OwnKeys), "!real-bearer", "!sign in", "]false")
	u = m.start("copilot")
	has(t, u.Env["COPILOT_GITHUB_TOKEN"]+" "+u.valueFor("api.github.com", u.Env["COPILOT_GITHUB_TOKEN"]), "gho_supervisorDummy", " gho_real")
	u = m.start("aider")
	has(t, u.valueFor("api.anthropic.com", u.Env["OPENAI_API_KEY"]), "!real")

	m.env["ANTHROPIC_BASE_URL"], m.env["GH_HOST"] = "https://gateway.example", "corp.ghe.com"
	for preset, variable := range map[string]string{"claude-code": "ANTHROPIC_AUTH_TOKEN", "copilot": "COPILOT_GITHUB_TOKEN"} {
		u = m.start(preset)
		has(t, fmt.Sprint(u.Env), "!"+variable)
		has(t, u.notes(), "for another server")
	}
}
