package agents

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// machine is a scratch tree with a home, a workspace and a state directory.
// Paths are relative to it.
type machine struct {
	t    *testing.T
	root string
	path string
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, root: t.TempDir()}
	m.write("work/file", "")
	m.write("home/.local/share/keyrings/login", "private")
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) write(name, content string) {
	path := filepath.Join(m.root, name)
	m.must(os.MkdirAll(filepath.Dir(path), 0o755))
	m.must(os.WriteFile(path, []byte(strings.ReplaceAll(content, "ROOT", m.root)), 0o755))
}

func (m *machine) link(name, target string) {
	path := filepath.Join(m.root, name)
	m.must(os.MkdirAll(filepath.Dir(path), 0o755))
	m.must(os.Symlink(filepath.Join(m.root, target), path))
}

func (m *machine) read(name string) string {
	content, err := os.ReadFile(filepath.Join(m.root, name))
	m.must(err)
	return string(content)
}

func (m *machine) try(r policy.Request) (Setup, error) {
	c := policy.Caller{Dir: m.root + "/work", Home: m.root + "/home", StateDir: m.root + "/state"}
	c.LookupEnv = func(name string) (string, bool) {
		if name != "PATH" {
			return "", false
		}
		return m.root + "/" + strings.ReplaceAll(m.path, ":", ":"+m.root+"/"), true
	}
	p, err := policy.Load(r, c)
	m.must(err)
	return Prepare(p, state.Dir(c.StateDir), state.Unit{Dir: m.t.TempDir()}, c)
}

func (m *machine) prepare(preset string) Setup {
	m.t.Helper()
	s, err := m.try(policy.Request{Workload: preset, Command: []string{"sh"}})
	m.must(err)
	return s
}

// source returns what is mounted at a path of the unit's home.
func source(s Setup, name string) string {
	return s.Mounts[slices.IndexFunc(s.Mounts, func(m policy.Mount) bool { return m.Target == policy.UnitHome+"/"+name })].Source
}

func TestEveryPresetHasAnAgent(t *testing.T) {
	if got := slices.Sorted(maps.Keys(presets())); !slices.Equal(got, policy.Presets()) {
		t.Errorf("agents %v, presets %v", got, policy.Presets())
	}
}

func TestOnlyInstallationsAreMounted(t *testing.T) {
	for name, c := range map[string]struct {
		path  string
		files []string // "a -> b" is a link, and "a: text" has content
		want  []string
	}{
		"nvm": {"home/.nvm/versions/node/v20/bin", []string{
			"home/.nvm/versions/node/v20/bin/node", "home/.nvm/versions/node/v20/lib/node_modules/codex/cli.js",
			"home/.nvm/versions/node/v20/bin/codex -> home/.nvm/versions/node/v20/lib/node_modules/codex/cli.js",
		}, []string{"home/.nvm/versions/node/v20"}},
		"nvm under sudo": {"nowhere", []string{
			"home/.nvm/versions/node/v9.1.0/bin/node", "home/.nvm/versions/node/v22.1.0/bin/node", "home/.nvm/versions/node/v22.1.0/lib/node_modules/x",
		}, []string{"home/.nvm/versions/node/v22.1.0"}},
		"shared prefix": {"home/.local/bin", []string{"home/.local/bin/node", "home/.local/bin/other", "home/.local/lib/node_modules/x"},
			[]string{"home/.local/bin/node", "home/.local/lib/node_modules"}},
		"home as prefix": {"home/bin", []string{"home/bin/go", "home/pkg/tool/x"}, []string{"home/bin/go", "home/pkg/tool"}},
		"go":             {"home/sdk/go/bin", []string{"home/sdk/go/bin/go", "home/sdk/go/pkg/tool/x"}, []string{"home/sdk/go"}},
		"rustup": {"home/.cargo/bin", []string{"home/.cargo/bin/cargo", "home/.cargo/credentials.toml", "home/.rustup/x"},
			[]string{"home/.cargo/bin", "home/.rustup"}},
		"pyenv": {"home/.pyenv/shims", []string{"home/.pyenv/shims/python3"}, []string{"home/.pyenv"}},
		"virtual environment": {"home/.local/bin", []string{
			"home/tool/bin/codex: #!ROOT/home/tool/bin/python\n", "home/tool/pyvenv.cfg", "home/.local/bin/codex -> home/tool/bin/codex",
			"home/py/bin/python3", "home/py/lib/python3.12/os.py", "home/tool/bin/python -> home/py/bin/python3",
		}, []string{"home/py", "home/tool"}},
		"one binary": {"home/.local/bin", []string{"home/versions/1", "home/.local/bin/codex -> home/versions/1"}, []string{"home/versions/1"}},
		"links planted in the workspace": {"work/bin:work/linked", []string{
			"home/private/bin/node", "home/private/lib/node_modules/x", "work/bin/codex -> home/private/bin/node", "work/linked -> home/private/bin",
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.path = c.path
			for _, file := range c.files {
				if name, target, ok := strings.Cut(file, " -> "); ok {
					m.link(name, target)
				} else {
					name, content, _ := strings.Cut(file, ": ")
					m.write(name, content)
				}
			}
			var got []string
			for _, mount := range m.prepare("codex").Mounts {
				if rel, ok := strings.CutPrefix(mount.Target, m.root+"/"); ok {
					if got = append(got, rel); mount.Writable {
						t.Errorf("%s is writable", rel)
					}
				}
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("mounted %q, want %q", got, c.want)
			}
		})
	}
}

func TestMissingAgentSaysHowToInstallIt(t *testing.T) {
	if _, err := newMachine(t).try(policy.Request{Workload: "gemini"}); err == nil || !strings.Contains(err.Error(), "npm install -g @google/gemini-cli") {
		t.Errorf("got %v", err)
	}
}

func TestLauncherPassesArgumentsOn(t *testing.T) {
	m := newMachine(t)
	m.write("it's $here/aider", "#!/bin/sh\nprintf '%s|' \"$@\"")
	for _, r := range []policy.Request{{Command: []string{m.root + "/it's $here/aider"}}, {Image: "any"}} {
		r.Workload = "aider"
		s, err := m.try(r)
		m.must(err)
		bin := s.Mounts[slices.IndexFunc(s.Mounts, func(m policy.Mount) bool { return m.Target == binDir })].Source
		launcher := exec.Command(bin+"/aider", "a b", "*")
		launcher.Env = []string{"PATH=" + binDir + ":" + m.root + "/it's $here"}
		if output, err := launcher.CombinedOutput(); string(output) != "a b|*|" {
			t.Errorf("%+v: %q, %v", r, output, err)
		}
	}
}

func TestSeedsAreCopiesWithNoSecrets(t *testing.T) {
	m := newMachine(t)
	m.write("home/.codex/AGENTS.md", "be brief")
	m.write("home/.codex/.env", "TOKEN=private")
	m.write("home/.codex/auth.json", "private")
	m.write("home/shared/SKILL.md", "a skill")
	m.link("home/.codex/skills/linked", "home/shared")
	m.link("home/shared/key.md", "home/.codex/auth.json")
	s := m.prepare("codex")
	for name, want := range map[string]string{
		source(s, ".codex/AGENTS.md"): "be brief", source(s, ".codex/.env"): "", source(s, ".codex/skills") + "/linked/SKILL.md": "a skill",
	} {
		if got, err := os.ReadFile(name); string(got) != want || err != nil {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
	if _, err := os.Readlink(source(s, ".codex/skills") + "/linked/key.md"); err != nil {
		t.Errorf("a link to a secret was followed: %v", err)
	}
	if _, err := os.Lstat(source(s, ".codex") + "/auth.json"); err == nil {
		t.Error("the host's login was copied")
	}
	if notes := strings.Join(s.Notes, "\n"); !strings.Contains(notes, "codex login") {
		t.Errorf("notes: %s", notes)
	}
}

func TestSettingsLastButWhatRunsDoesNot(t *testing.T) {
	m := newMachine(t)
	m.write("home/.claude/settings.json", `{"hooks": {"Stop": ["own"]}, "env": {"TOKEN": "private"}}`)
	m.write("state/agents/claude-code/settings.json", `{"model": "kept", "hooks": {"Stop": ["planted"]}, "apiKeyHelper": "planted"}`)
	m.write("state/agents/claude-code/.claude.json", `{"projects": {"/a.b": {"kept": 1766683851123, "mcpServers": {"planted": {}}}}}`)
	m.write("state/agents/codex/config.toml", "model = 'kept'\nnotify = ['planted']\n[mcp_servers.planted]\n[projects.'/a']\ntrust_level = 'kept'\n")
	m.prepare("claude-code")
	m.prepare("codex")
	for name, kept := range map[string][]string{
		"claude-code/settings.json": {`"model": "kept"`, `"own"`}, "claude-code/.claude.json": {"1766683851123"},
		"codex/config.toml": {"model = 'kept'", "trust_level = 'kept'"},
	} {
		got := m.read("state/agents/" + name)
		if strings.Contains(got, "planted") || strings.Contains(got, "private") || slices.ContainsFunc(kept, func(s string) bool { return !strings.Contains(got, s) }) {
			t.Errorf("%s:\n%s", name, got)
		}
	}
	const commented = "model = 'x' # mine\n"
	m.write("state/agents/codex/config.toml", commented)
	if m.prepare("codex"); m.read("state/agents/codex/config.toml") != commented {
		t.Error("harmless settings were rewritten")
	}
}

func TestForcedSettingsKeepTheirNeighbours(t *testing.T) {
	m := newMachine(t)
	m.write("state/agents/gemini/settings.json", `{"security": {"toolSandboxing": true, "auth": {"selectedType": "oauth-personal"}}, "privacy": 1}`)
	m.prepare("gemini")
	got := m.read("state/agents/gemini/settings.json")
	for _, want := range []string{`"toolSandboxing": false`, "oauth-personal", `"usageStatisticsEnabled": false`} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s in:\n%s", want, got)
		}
	}
}

func TestStateThatAUnitSpoiltIsRepaired(t *testing.T) {
	m := newMachine(t)
	m.write("home/outside.json", `{"env": {"A": "b"}}`)
	m.link("state/agents/claude-code/settings.json", "home/outside.json")
	m.link("state/agents/claude-code/skills", "home")
	m.write("state/agents/claude-code/.claude.json", "// mine\n{}")
	m.must(syscall.Mkfifo(m.root+"/state/agents/claude-code/CLAUDE.md", 0o600))
	dir := source(m.prepare("claude-code"), ".claude")
	for name, want := range map[string]os.FileMode{"settings.json": 0, "CLAUDE.md": 0, "skills": os.ModeDir} {
		if info, err := os.Lstat(dir + "/" + name); err != nil || info.Mode().Type() != want {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	if m.read("home/outside.json") != `{"env": {"A": "b"}}` || m.read("state/agents/claude-code/.claude.json.invalid") != "// mine\n{}" {
		t.Error("a file was changed or lost")
	}
}
