package preset

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/supervisor/redact"
)

func field(reply, name string) string {
	_, body, _ := strings.Cut(reply, " ")
	fields, _ := parseTable(".json", []byte(body))
	return textAt(fields, name)
}

func TestStoredLoginsLoseTheirTokensAndStillWork(t *testing.T) {
	m := newMachine(t)
	m.restore("testdata/v1/logins", "agent-state")
	for _, c := range []struct{ preset, file, key, host, value string }{
		{"claude-code", "/opt/supervisor/login/.credentials.json", "claudeAiOauth.accessToken", "api.anthropic.com", "sk-ant-oat01-real-access-of-old"},
		{"claude-code", "~/.claude/.claude.json", "primaryApiKey", "api.anthropic.com", "sk-ant-api03-real-key-of-old"},
		{"codex", "/opt/supervisor/login/auth.json", "tokens.access_token", "chatgpt.com", "real-access-of-old"},
		{"codex", "/opt/supervisor/login/auth.json", "OPENAI_API_KEY", "api.openai.com", "sk-real-key-of-old"},
		{"gemini", "/opt/supervisor/login/oauth_creds.json", "access_token", "cloudcode-pa.googleapis.com", "real-access-of-old"},
		{"opencode", "/opt/supervisor/login/auth.json", "anthropic.key", "api.anthropic.com", "sk-real-key-of-old"},
		{"opencode", "/opt/supervisor/login/auth.json", "anthropic.key", "api.openai.com", ""},
		{"opencode", "/opt/supervisor/login/auth.json", "github-copilot.refresh", "api.githubcopilot.com", "gho_real-token-of-old"},
	} {
		u := m.start(c.preset)
		has(t, u.everything(), "!real-", "other-field")
		has(t, u.notes(), "!sign in")
		if got := u.valueFor(c.host, field(" "+u.read(c.file), c.key)); got != c.value {
			t.Errorf("%s: %s stands for %q at %s, want %q", c.preset, c.key, got, c.host, c.value)
		}
		m.must(u.end())
	}
	u, vendor := m.start("gemini"), &server{status: 200, reply: `{"access_token": "real-second"}`}
	refresh := "POST oauth2.googleapis.com/token grant_type=refresh_token&refresh_token=" + field(" "+u.read("/opt/supervisor/login/oauth_creds.json"), "refresh_token")
	for range 2 {
		has(t, u.call(refresh, vendor), "200", "!real-")
		has(t, vendor.body, "refresh_token=1%2F%2Freal-refresh")
	}
}

func TestALoginFileThatAUnitSpoiltStopsNoStart(t *testing.T) {
	m := newMachine(t)
	for _, content := range []string{
		strings.Repeat("[", 8<<20), `{"access_token": "rm"}`, `{"access_token": "a command to hide from the log"}`, `{"access_token": "` + strings.Repeat("x", 1<<20) + `"}`,
	} {
		m.write("state/agent-state/gemini/login/oauth_creds.json", content)
		u := m.start("gemini")
		if value, err := u.api("www.googleapis.com").Keys[0].Value(t.Context()); value != "" || err != nil {
			t.Errorf("%.40s became the key %.40q: %v", content, value, err)
		}
		m.must(u.end())
	}
}

func TestStoredTokensOpen(t *testing.T) {
	m := newMachine(t)
	m.restore("testdata/v1/kept", "agent-state")
	has(t, m.start("claude-code").valueFor("api.anthropic.com", "Bearer supervisorDummySAMPLEFIRST"), "real-access")
	for content, want := range map[string]string{`{"v": 2}`: "has version 2", `{"access": "real-`: "is damaged"} {
		m.write("state/agent-state/claude-code/tokens/subscription.json", content)
		_, err := m.plan(shellIn("claude-code"))
		has(t, fmt.Sprint(err), want, "!real-")
	}
}

func TestNoReplyOfATokenEndpointShowsAToken(t *testing.T) {
	m := newMachine(t)
	const endpoint, host = "POST platform.claude.com/v1/oauth/token", "api.anthropic.com"
	u, other := m.start("claude-code"), m.start("claude-code")
	signIn := func(name string) string {
		return u.call(endpoint+` {"grant_type": "authorization_code"}`, &server{status: 200,
			reply: `{"access_token": "real-` + name + `", "refresh_token": "real-refresh-` + name + `", "more": {"session_token": "real-more"}, "expires_in": 3600}`})
	}
	old := signIn("old")
	has(t, old, "!real-", `"expires_in":3600`)
	reply := signIn("new")
	has(t, other.valueFor(host, field(old, "access_token")), "real-new")

	refresh := endpoint + ` {"grant_type": "refresh_token", "Grant_Type": "another", "refresh_token": "` + field(reply, "refresh_token") + `"}`
	for _, vendor := range []*server{
		{status: 400, reply: `{"error": "real-refresh-new is not valid"}`}, {status: 502, reply: "<p>real-refresh-new"}, {status: 200, reply: "access_token=real-third"},
	} {
		has(t, u.call(refresh, vendor), "!real-", "!200")
		has(t, vendor.body, "real-refresh-new", "!another")
	}

	const mint = "POST api.anthropic.com/api/oauth/claude_cli/create_api_key"
	vendor := &server{status: 200, reply: `{"raw_key": "real-key"}`}
	has(t, other.call(mint, vendor), "refused")
	minted := u.call(mint, vendor)
	has(t, minted, "!real-")
	has(t, other.valueFor(host, field(minted, "raw_key")), "real-key")
	has(t, u.call(mint, vendor), "refused")

	vendor = &server{status: 200}
	u.call(endpoint+"/revoke token="+field(old, "refresh_token"), vendor)
	has(t, vendor.body+" "+u.valueFor(host, field(reply, "access_token")), "!token=", " real-new")
	u.call(endpoint+"/revoke token="+field(reply, "refresh_token"), vendor)
	has(t, vendor.body+" "+u.valueFor(host, field(reply, "access_token")), "token=real-refresh-new", "! real-new")
	has(t, u.call(refresh, vendor), "400", "sign in again")
}

func TestADummyHasAWebTokensClaimsAndNoRunOfIt(t *testing.T) {
	const claims = `{"exp":1798758296,"id":"7d1f0c52-93ab-4e68-b1c4-5a02e6f8d937","name":"\"é\\\u00e9 <山田太郎山田太郎😀😀😀> Kq7ZpX4mW2Kq7ZpX4mW2","more":{"list":[1,true]}}`
	var stored tokens
	stored.begin("", "")
	for _, padding := range []string{"", " ", "  "} {
		token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(padding+claims)) + ".c2lnbmF0dXJl"
		secret, err := redact.New(redact.Secret{Name: "token", Value: token})
		dummy := stored.dummyFor(token)
		if err != nil || secret.String(dummy) != dummy || stored.find("Bearer "+dummy+", more") != dummy {
			t.Errorf("%s is redacted, or not found whole: %v", dummy, err)
		}
		if got, _ := claimsOf(dummy); !same(got, builtIn(claims)) {
			t.Errorf("the claims are %v", got)
		}
	}
}

func TestAnOrganizationsRulesHoldUntilItLiftsThem(t *testing.T) {
	m := newMachine(t)
	hidden := func() string {
		site, err := m.site(shellIn("claude-code"))
		m.must(err)
		return fmt.Sprint(site.Policy.Hide)
	}
	fetch := func(key string, status int, reply string) string {
		m.env["ANTHROPIC_API_KEY"] = key
		site, err := m.site(shellIn("claude-code"))
		m.must(err)
		return fmt.Sprint(newPlanner(site).fetchRules(t.Context(), (&server{status: status, reply: reply}).send))
	}
	m.write("home/.claude/remote-settings.json", `{"permissions": {"deny": ["Read(./cached.txt)"]}}`)
	m.restore("testdata/v1/kept/claude-code/organizations", "agent-state/claude-code/organizations")
	has(t, hidden(), "cached.txt", "plans.txt")
	has(t, m.start("claude-code").notes(), "sets allowManagedHooksOnly")

	has(t, fetch("a stranger's", 404, ""), "false []")
	has(t, fetch("the user's", 500, ""), "false", "status 500")
	has(t, fetch("the user's", 200, "<html>"), "false", "not valid JSON")
	has(t, hidden(), "plans.txt")

	const newer = `{"uuid": "organization", "settings": {"env": {"TOKEN": "private"}, "permissions": {"deny": ["Read(./newer.txt)"]}}}`
	has(t, fetch("the user's", 200, newer), "true []")
	has(t, fetch("the user's", 200, newer), "false []")
	has(t, hidden(), "newer.txt", "!plans.txt")
	const dir = "state/agent-state/claude-code/organizations/"
	files, err := os.ReadDir(m.root + "/" + dir)
	m.must(err)
	has(t, m.read(dir+files[0].Name()), "!private")

	has(t, fetch("the user's", 204, ""), "true []")
	has(t, hidden(), "!newer.txt")
}
