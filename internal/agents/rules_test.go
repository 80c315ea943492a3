package agents

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/text/encoding/unicode"

	"agent-supervisor/internal/pattern/glob"
)

const (
	claudeUser    = "/home/me/.claude/settings.json"
	claudeProject = "/home/me/app/.claude/settings.json"
	codexUser     = "/home/me/.codex/config.toml"
	codexProject  = "/home/me/app/.codex/config.toml"
	srtUser       = "/home/me/.srt-settings.json"
)

type files map[string]string

func (f files) host() Host {
	root := fstest.MapFS{}
	for name, content := range f {
		root[name[1:]] = &fstest.MapFile{Data: []byte(content)}
	}
	return Host{FS: root, Workspace: "/home/me/app", Home: "/home/me", LookupEnv: func(string) (string, bool) { return "", false }}
}

func read(t *testing.T, agent string, h Host) RuleSet {
	t.Helper()
	s, err := Named(agent).ReadRules(h)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// effect is what the rules do to a path, which may be relative to the workspace.
func (s RuleSet) effect(name string) (strongest Effect) {
	if !path.IsAbs(name) {
		name = path.Join("/home/me/app", name)
	}
	for _, rule := range s.Rules {
		if strongest != Hide && glob.Covers(rule.Pattern, name, rule.Unless...) {
			strongest = rule.Effect
		}
	}
	return strongest
}

func (s RuleSet) want(t *testing.T, effect Effect, names string) {
	t.Helper()
	for name := range strings.FieldsSeq(names) {
		if got := s.effect(name); got != effect {
			t.Errorf("%s: got %q, want %q, from %v", name, got, effect, s.Rules)
		}
	}
}

func deny(rules ...string) string {
	return `{"permissions": {"deny": ["` + strings.Join(rules, "\",\n\"") + `"]}}`
}

func TestClaudePermissions(t *testing.T) {
	for _, c := range []struct{ file, rules, hidden, protected, free string }{
		{claudeProject, "Read(./.env)", ".env api/.env", "", ".env.local ../.env"},
		{claudeProject, "Read(*.pem)", "a.pem keys/b.pem", "", "pem"},
		{claudeProject, "Edit(./migrations/**)", "", "migrations/1.sql db/migrations/a/2.sql", "migrations.md"},
		{claudeProject, "Edit(gen/)", "", "gen/a pkg/gen/a", "general"},
		{claudeProject, "Edit(/src/**/*.ts)", "", "src/a.ts src/x/a.ts", "lib/src/a.ts /src/a.ts src/a.js"},
		{claudeProject, "Edit(src/api/**)", "", "src/api/a", "lib/src/api/a"},
		{claudeProject, "Read(//etc/shadow) Read(~/.ssh/**)", "/etc/shadow /home/me/.ssh/id", "", "etc/shadow .ssh/id"},
		{claudeProject, "Read(//**/.env)", ".env /srv/a/.env", "", "env"},
		{claudeUser, "Read(/notes/**) Read(.env)", "/home/me/.claude/notes/a .env", "", "notes/a"},
		{claudeProject, "Read(.env*) Read(!.env.example) Read(/a/.env*)", ".env x/.env.local a/.env.example", "", ".env.example x/.env.example"},
		{claudeProject, "Read(!.env) Read(.env) Edit(!.env)", ".env", "", ""},
		{claudeProject, "Read(secrets/**) Read(!secrets/public/**)", "secrets/public/a", "", ""},
		{claudeProject, "Read(a{1,2}) Read(b[) Read(c(1)/**) Read([!x]y)", "a{1,2} d/b[ c(1)/a ay", "", "a1 xy"},
		{claudeProject, "Write(go.sum) Edit(../lib/**)", "", "go.sum /home/me/lib/a", "go.mod"},
		{claudeProject, "Edit(**)", "", "a b/c", "/home/me/other"},
		{claudeProject, "Read Edit(*) Bash(cat:*) Grep(a) Read(node_modules/**) Edit(./.git/**)", "", "", "a node_modules/a .git/index"},
	} {
		s := read(t, "claude-code", files{c.file: deny(strings.Fields(c.rules)...)}.host())
		s.want(t, Hide, c.hidden)
		s.want(t, Protect, c.protected)
		s.want(t, "", c.free)
	}
}

func TestClaudeReadsEveryScope(t *testing.T) {
	h := files{
		"/etc/claude-code/managed-settings.json":         deny("Read(a)"),
		"/etc/claude-code/managed-settings.d/10-x.json":  deny("Read(b)"),
		"/etc/claude-code/managed-settings.d/10-x.json~": deny("Read(backup)"),
		"/conf/settings.json":                            deny("Read(c)"),
		claudeUser:                                       deny("Read(moved)"),
		"/home/me/.claude/settings.local.json":           deny("Read(/app/d)"),
		claudeProject:                                    deny("Bash(rm *)", "Read(!c)", "Read(e)"),
		"/main/.claude/settings.local.json":              deny("Read(f)"),
	}.host()
	h.Above, h.Checkout = []string{"/home/me"}, "/main"
	h.LookupEnv = func(name string) (string, bool) { return map[string]string{"CLAUDE_CONFIG_DIR": "/conf"}[name], true }
	s := read(t, "claude-code", h)
	s.want(t, Hide, "a b c d e f")
	s.want(t, "", "backup")
	i := slices.IndexFunc(s.Rules, func(r Rule) bool { return strings.HasSuffix(r.Pattern, "/e") })
	if s.Rules[i].Place != (Place{claudeProject, 3}) || len(s.Omissions) != 1 || s.Omissions[0].Text != "Bash(rm *)" {
		t.Errorf("got %+v", s)
	}
}

func TestClaudeSandbox(t *testing.T) {
	s := read(t, "claude-code", files{
		claudeUser: `{"sandbox": {"filesystem": {"denyRead": ["~/", "~/app/keys"], "allowRead": ["~/.cache/go"], "denyWrite": ["x"]},
			"credentials": {"files": [{"path": "/srv/token", "mode": "deny"}]}}}`,
		claudeProject: `{"sandbox": {"filesystem": {"denyRead": ["data", "**/.env*"], "denyWrite": ["./gen"],
			"allowRead": [".", "data/a/public", ".env.example", "keys/id", "~/.ssh"]}}}`,
	}.host())
	s.want(t, Hide, "/home/me/.ssh/id /home/me/.cache/pip /srv/token keys/id data/b data/a/private .env x/.env.example")
	s.want(t, Protect, "gen/a")
	s.want(t, "", "src x pkg/gen /home/me/.cache/go/a data/a/public/x .env.example")
}

func TestSrt(t *testing.T) {
	s := read(t, "srt", files{srtUser: `{"filesystem": {"denyRead": ["~/.ssh"], "allowWrite": [".", "/tmp"], "denyWrite": [".env", "secrets/"]}}`}.host())
	s.want(t, Hide, "/home/me/.ssh/id")
	s.want(t, Protect, ".env secrets/a")
	s.want(t, "", "src/a src/.env")
	s = read(t, "srt", files{srtUser: `{"filesystem": {"allowWrite": ["src/", "test/out", "/tmp"]}}`}.host())
	s.want(t, Protect, "README.md test/a")
	s.want(t, "", "src/a test/out/a")
	read(t, "srt", files{srtUser: `{"filesystem": {"allowWrite": [], "denyRead": ["x"]}}`}.host()).want(t, Protect, "src/a")
}

const codexSample = `default_permissions = "edit" # mine

[permissions.base]
extends = ":workspace"
filesystem = { "~/.ssh" = "none", "~/app/old" = "deny", glob_scan_max_depth = 3 }

[permissions.edit]
extends = "base"
workspace_roots."~/lib" = true

[permissions.edit.filesystem]
":root" = "deny"
"/opt" = "read"
"~/app/old" = "write"

[permissions.edit.filesystem.":workspace_roots"]
"." = "write"
"**/*.env" = "deny"
"docs/**" = "read"
"docs/drafts" = "write"
"data" = "deny"
"data/public" = "read"
".git" = "read"

[permissions.unused.filesystem]
"~/app/src" = "deny"
`

func TestCodex(t *testing.T) {
	f := files{codexUser: codexSample, "/etc/codex/requirements.toml": "[permissions.filesystem]\ndeny_read = [\n'~/.aws',\n'./private']"}
	for _, project := range []string{
		"",
		"default_permissions = ':danger-full-access'",
		"[permissions.edit.filesystem.':workspace_roots']\ndata = 'write'\n'docs/x' = 'write'",
	} {
		f[codexProject] = project
		s := read(t, "codex", f.host())
		s.want(t, Hide, "a.env x/a.env /home/me/lib/a.env /home/me/.ssh/id data/a /home/me/.aws/a /etc/codex/private")
		s.want(t, Protect, "docs/x data/public/a")
		s.want(t, "", "src/a old/a docs/drafts/a /opt/a /usr/bin .git/index")
		if s.Rules[1].Line != 4 || !slices.ContainsFunc(s.Rules, func(r Rule) bool { return r.Place == Place{codexUser, 18} }) {
			t.Errorf("wrong lines: %v", s.Rules)
		}
	}
	f[codexProject] = "permissions.edit.filesystem.':workspace_roots'.more = 'deny'"
	read(t, "codex", f.host()).want(t, Hide, "more a.env")
}

func TestSavedDifferentlyMeansTheSame(t *testing.T) {
	for agent, f := range map[string][2]string{"claude-code": {claudeProject, deny("Read(é)", "Edit(b)")}, "codex": {codexUser, codexSample}} {
		name, clean := f[0], f[1]
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		want := fmt.Sprint(read(t, agent, files{name: clean}.host()))
		for _, content := range []string{
			"\uFEFF" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"),
			strings.NewReplacer(`"]}}`, `", /* more */ ],}} // end`, "é", `\u00e9`).Replace(clean),
		} {
			if got := fmt.Sprint(read(t, agent, files{name: content}.host())); got != want {
				t.Errorf("%q:\ngot  %s\nwant %s", content, got, want)
			}
		}
	}
}

func TestSettingsThatCannotBeUnderstood(t *testing.T) {
	for _, c := range []struct{ file, content, words string }{
		{claudeUser, "{\n\"permissions\": {", "not valid JSON: line"},
		{claudeUser, `["Read(a)"]`, "not a JSON object"},
		{claudeUser, "{\"permissions\":\n[\"Read(a)\"]}", ":2: permissions.deny must be a list of strings"},
		{claudeUser, `{"permissions": {"deny": [{"tool": "Read"}]}}`, "must be a list of strings"},
		{claudeUser, deny(`Read(a\u0000)`), "NUL"},
		{claudeUser, strings.Repeat(" ", maxFileSize+1), "limit of 1024 KiB"},
		{claudeUser, strings.Repeat("[", maxFileSize), "limit of 20000 brackets"},
		{claudeUser, strings.Repeat(`{"a":`, 99) + "1" + strings.Repeat("}", 99), "limit of 64 levels"},
		{claudeUser, deny(slices.Repeat([]string{"Read(a)"}, maxRules+1)...), "limit of 4096 path rules"},
		{claudeUser, deny(slices.Repeat([]string{"Read(a)", "Read(!b)"}, 200)...), "limit of 4096 path rules"},
		{claudeUser + "/x", "", "not a regular file"},
		{codexUser, "a = 1\nb = ", ":2: not valid TOML"},
		{codexUser, "default_permissions = ''", "is empty"},
		{codexUser, "default_permissions = 'x'", `no permission profile "x"`},
		{codexUser, "default_permissions = 'x'\npermissions.x.extends = 'x'", "in a circle"},
		{codexUser, "default_permissions = 'x'\npermissions.x.filesystem.'/a' = 'denied'", ":2: access must be"},
	} {
		agent := map[string]string{".toml": "codex"}[path.Ext(c.file)]
		if agent == "" {
			agent = "claude-code"
		}
		if _, err := Named(agent).ReadRules(files{c.file: c.content}.host()); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%.60q: got %v, want %q", c.content, err, c.words)
		}
	}
	h := files{}.host()
	h.FS = closedFS{}
	if _, err := Named("srt").ReadRules(h); err == nil || err.Error() != srtUser+": permission denied" {
		t.Errorf("got %v", err)
	}
}

type closedFS struct{}

func (closedFS) Open(name string) (fs.File, error) {
	return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrPermission}
}

// Whatever a cloned project's settings say, they give valid rules or an error,
// and what the user hides stays hidden.
func FuzzProjectSettings(f *testing.F) {
	f.Add(codexSample)
	f.Add(deny("Read(./.env*)", "Read(!key)", "Edit(//a/**/b{)", "Bash(x)"))
	f.Add(`{"sandbox": {"filesystem": {"denyRead": ["~/"], "allowRead": [".", "key", "key/a"]}}}`)
	f.Add(`{"filesystem": {"denyRead": ["a"], "allowRead": ["a/b/c", "key"], "allowWrite": ["src"]}}`)
	f.Fuzz(func(t *testing.T, content string) {
		h := files{
			claudeUser: `{"sandbox": {"filesystem": {"denyRead": ["~/app/key"]}}}`, claudeProject: content,
			srtUser: `{"filesystem": {"denyRead": ["key"], "allowWrite": ["."]}}`, "/home/me/app/.srt-settings.json": content,
			codexUser: "default_permissions = 'edit'\npermissions.edit.filesystem.'~/app/key' = 'deny'", codexProject: content,
		}.host()
		for _, agent := range WithRules() {
			s, err := Named(agent).ReadRules(h)
			if err != nil {
				continue
			}
			s.want(t, Hide, "key key/a")
			for _, rule := range s.Rules {
				if !path.IsAbs(rule.Pattern) || !doublestar.ValidatePattern(rule.Pattern) || !doublestar.ValidatePattern(glob.Any(rule.Unless)) || rule.Line < 1 {
					t.Errorf("%s: a bad rule: %+v", agent, rule)
				}
			}
		}
	})
}
