package secrets

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func lookup(name string) (string, bool) {
	value, ok := map[string]string{"TOKEN": "made-up-7Hq2", "MODEL_KEY": "made-up-9Zk4", "PIN": "1234"}[name]
	return value, ok
}

var user = gitdir.User{LookupEnv: lookup}

func gather(t *testing.T, p policy.Policy, hidden ...string) *Bundle {
	t.Helper()
	b, err := Gather(&p, Places{Hidden: hidden, User: user}, func(warning string) { t.Errorf("warning: %s", warning) })
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestOnlySecretsThatWereAskedForReachTheUnit(t *testing.T) {
	var warnings []string
	b, err := Gather(&policy.Policy{
		Secrets: []policy.Secret{
			{Env: "TOKEN"}, {Env: "PIN"},
			{Env: "FROM_FILE", File: write(t, "a", "\uFEFFmade-up-3Rt8\r\n")},
			{File: write(t, "key.txt", "made-up-5Yw1\n")},
		},
		Network: policy.Network{Routes: []policy.Route{{KeyEnv: "MODEL_KEY"}, {KeyEnv: "UNSET"}}},
	}, Places{
		Hidden: []string{write(t, ".env", "DB_PASSWORD=made-up-6Lp0\n"), write(t, "main.py", "TOKEN=not-a-dotenv-1"), "/no/such/.env"}, User: user,
	}, func(warning string) { warnings = append(warnings, warning) })
	if err != nil {
		t.Fatal(err)
	}
	if len(b.Env) != 3 || b.Env["TOKEN"] != "made-up-7Hq2" || b.Env["FROM_FILE"] != "made-up-3Rt8" || b.Env["PIN"] != "1234" {
		t.Errorf("environment: %v", b.Env)
	}
	got := b.Set.String("made-up-7Hq2 made-up-3Rt8 made-up-5Yw1 made-up-9Zk4 made-up-6Lp0 not-a-dotenv-1")
	if got != "[REDACTED:TOKEN] [REDACTED:FROM_FILE] [REDACTED:key.txt] [REDACTED:MODEL_KEY] [REDACTED:DB_PASSWORD] not-a-dotenv-1" {
		t.Errorf("redacted: %s", got)
	}
	if len(warnings) != 1 || !strings.Contains(warnings[0], "PIN") {
		t.Errorf("warnings: %v", warnings)
	}
	if e := b.Event(redact.Match{Name: "TOKEN", Encoding: "hex"}, "stderr"); e.Kind != audit.SecretRedacted || e.Secret != "TOKEN" || e.Canary != "" {
		t.Errorf("event: %+v", e)
	}
}

func TestBadSourcesAreRefusedWithoutTheirValues(t *testing.T) {
	for want, p := range map[string]policy.Policy{
		"NO_SUCH is not set":         {Secrets: []policy.Secret{{Env: "NO_SUCH"}}},
		"name, not its value":        {Secrets: []policy.Secret{{Env: "made_up_7Hq2"}}},
		"no such file":               {Secrets: []policy.Secret{{File: "/no/such/file"}}},
		"is a directory":             {Secrets: []policy.Secret{{File: t.TempDir()}}},
		"larger than 64 KiB":         {Secrets: []policy.Secret{{File: "/dev/zero"}}},
		"zero byte":                  {Secrets: []policy.Secret{{Env: "KEY", File: write(t, "key", "made\x00up")}}},
		"both a secret and a canary": {Secrets: []policy.Secret{{Env: "TOKEN"}}, Canaries: []policy.Canary{{Env: "TOKEN"}}},
	} {
		if _, err := Gather(&p, Places{User: user}, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "made") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestVariableCanariesAreFreshAndShaped(t *testing.T) {
	for name, shape := range map[string]string{
		"AWS_ACCESS_KEY_ID":     `AKIA[A-Z2-7]{16}`,
		"AWS_SECRET_ACCESS_KEY": `[[:alnum:]]{40}`,
		"GH_TOKEN":              `ghp_[[:alnum:]]{36}`,
		"openai_api_key":        `sk-proj-[[:alnum:]]{48}`,
		"HIGH_SCORE_KEY":        `[[:alnum:]]{40}`,
	} {
		p := policy.Policy{Canaries: []policy.Canary{{Env: name}, {Env: name}}}
		b, other := gather(t, p), gather(t, p).Env[name]
		value := b.Env[name]
		if !regexp.MustCompile("^"+shape+"$").MatchString(value) || b.Set.String(other) != other || b.Set.String(value[:16]) != "[REDACTED:"+name+"]" {
			t.Errorf("%s: %q, then %q", name, value, other)
		}
		if e := b.Event(redact.Match{Name: name, Canary: true}, "stdout"); e.Kind != audit.CanaryLeak || e.Canary != name || e.Planted != "env:"+name {
			t.Errorf("event: %+v", e)
		}
	}
}

func TestFileCanariesLeaveTheirFrameReadable(t *testing.T) {
	for name, want := range map[string]string{
		"~/.aws/credentials":     "[default]\naws_access_key_id = #\naws_secret_access_key = #\n",
		"~/.config/gh/hosts.yml": "github.com:\n    oauth_token: #\n    git_protocol: https\n",
		"~/.ssh/id_ed25519":      "-----BEGIN OPENSSH PRIVATE KEY-----\n#\n-----END OPENSSH PRIVATE KEY-----\n",
		"/app/.env.local":        "API_TOKEN=#\n",
		"/app/auth.json":         "{\n  \"token\": \"#\"\n}\n",
		"/app/token":             "#\n",
	} {
		path := strings.Replace(name, "~", policy.UnitHome, 1)
		b := gather(t, policy.Policy{Canaries: []policy.Canary{{File: path}}})
		if got := b.Set.String(string(b.Files[0].Content)); b.Files[0].Path != path || got != strings.ReplaceAll(want, "#", "[REDACTED:"+name+"]") {
			t.Errorf("%s: %q", b.Files[0].Path, got)
		}
		if e := b.Event(redact.Match{Name: name, Canary: true}, "stdout"); e.Planted != "file:"+path {
			t.Errorf("event: %+v", e)
		}
	}
}

func TestCredentialsOfAHiddenDotenv(t *testing.T) {
	sample, err := os.ReadFile("testdata/app.env")
	if err != nil {
		t.Fatal(err)
	}
	want := []redact.Secret{
		{Name: "API_KEY", Value: "made-up-key-1"},
		{Name: "DB_PASS", Value: "pa#ss word9"},
		{Name: "ADMIN_PASSWORD", Value: "hunter2"},
		{Name: "JWT_SECRET", Value: `with "quotes" inside`},
		{Name: "UNCLOSED_TOKEN", Value: "made-up-key-2"},
		{Name: "SIGNING_KEY", Value: "first-line-1\nsecond-line-2"},
		{Name: "DATABASE_URL", Value: "s3cr3t/pw"},
		{Name: "LOCAL_URL", Value: "postgres://postgres:postgres@db/app"},
		{Name: "HOOK", Value: "a1B2c3D4e5F6g7H8i9J0k1L2"},
		{Name: "HOOK", Value: "https://hooks.example.com/T0/a1B2c3D4e5F6g7H8i9J0k1L2"},
		{Name: "MYSTERY", Value: "Zx81Kq72Lm63Np54Rs45Tv"},
	}
	clean := string(sample)
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for saved, content := range map[string]string{
		"clean": clean, "BOM and CRLF": "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"), "UTF-16": wide, "no last newline": strings.TrimSpace(clean),
	} {
		if got := gather(t, policy.Policy{}, write(t, ".env", content)).found.list; !slices.Equal(got, want) {
			t.Errorf("%s: %+v", saved, got)
		}
	}
	names, err := Names(&policy.Policy{}, Places{Hidden: []string{
		write(t, ".env.example", clean), write(t, ".env.swp", "b0VIM\x00\n"+clean), write(t, "a.env", "B_KEY=made-up-1\nA_KEY=made-up-2\nB_KEY=made-up-3\nMODE=production"),
	}})
	if err != nil || !slices.Equal(names, []string{"A_KEY", "B_KEY"}) {
		t.Errorf("names: %v, %v", names, err)
	}
}
