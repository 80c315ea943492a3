package preset

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// machine is a scratch tree with a home, a workspace and a state directory.
// Paths are relative to it.
type machine struct {
	t    *testing.T
	root string
	env  map[string]string
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, root: t.TempDir(), env: map[string]string{}}
	m.env["PATH"] = m.root + "/home/.local/bin:/usr/bin:/bin"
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

// unit is a kit that was created.
type unit struct {
	kit.Kit
	m   *machine
	end func() error
}

func (m *machine) caller() policy.Caller {
	c := policy.Caller{Dir: m.root + "/work", Home: m.root + "/home", StateDir: m.root + "/state"}
	c.LookupEnv = func(name string) (string, bool) { value, ok := m.env[name]; return value, ok }
	return c
}

func (m *machine) site(r policy.Request) (kit.Site, error) {
	c := m.caller()
	p, err := policy.Load(r, c)
	return kit.Site{Policy: p, Caller: c, State: state.Dir(c.StateDir), Unit: state.Unit{Dir: m.t.TempDir()}}, err
}

func (m *machine) plan(r policy.Request) (kit.Kit, error) {
	site, err := m.site(r)
	if err != nil {
		return kit.Kit{}, err
	}
	return Plan(site)
}

// trust writes the workload file.
func (m *machine) trust(content string) {
	m.write("work/supervisor.yaml", content)
	m.must((&policy.File{Path: m.root + "/work/supervisor.yaml", Content: []byte(content)}).Trust(m.caller()))
}

func (m *machine) startWith(r policy.Request) unit {
	m.t.Helper()
	k, err := m.plan(r)
	m.must(err)
	end, err := k.Create(m.t.Context())
	m.must(err)
	return unit{k, m, end}
}

func shellIn(preset string) policy.Request {
	return policy.Request{Workload: preset, Command: []string{"sh"}}
}

func (m *machine) start(preset string) unit {
	m.t.Helper()
	return m.startWith(shellIn(preset))
}

// path returns where the host has a path of the unit, or "" if no mount of the kit shows it.
func (u unit) path(name string) string {
	name = strings.NewReplacer("~", policy.UnitHome, "ROOT", u.m.root).Replace(name)
	for _, mount := range slices.Backward(u.Mounts) {
		if rel, ok := safefs.Rel(mount.Target, name); ok {
			return filepath.Join(mount.Source, rel)
		}
	}
	return ""
}

func (u unit) read(name string) string {
	content, _ := os.ReadFile(u.path(name))
	return string(content)
}

func (u unit) write(name, content string) {
	u.m.must(os.MkdirAll(filepath.Dir(u.path(name)), 0o700))
	u.m.must(os.WriteFile(u.path(name), []byte(strings.ReplaceAll(content, "ROOT", u.m.root)), 0o600))
}

// everything is the content of all files that the unit is given.
func (u unit) everything() string {
	var all strings.Builder
	for _, mount := range u.Mounts {
		u.m.must(filepath.WalkDir(mount.Source, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(path)
				all.Write(content)
			}
			return err
		}))
	}
	return all.String()
}

func (u unit) notes() string { return strings.Join(u.Notes, "\n") }

// has checks text for words. One that starts with "!" must be absent.
func has(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if word, absent := strings.CutPrefix(word, "!"); strings.Contains(text, word) == absent {
			t.Errorf("%q: found is %v in:\n%s", word, absent, text)
		}
	}
}

func TestThePlanOfEveryPresetWritesNothing(t *testing.T) {
	m := newMachine(t)
	for _, preset := range agents.Presets() {
		k, err := m.plan(shellIn(preset))
		m.must(err)
		if i := slices.IndexFunc(k.Mounts, func(m policy.Mount) bool { return exists(m.Source) }); i >= 0 {
			t.Errorf("%s: planning made %s", preset, k.Mounts[i].Source)
		}
		m.must(m.start(preset).end())
	}
}

func TestMissingAgentSaysHowToInstallIt(t *testing.T) {
	if _, err := newMachine(t).plan(policy.Request{Workload: "gemini"}); err == nil || !strings.Contains(err.Error(), "npm install -g @google/gemini-cli") {
		t.Errorf("got %v", err)
	}
}

func (u unit) launch(program string, env []string, args ...string) (string, error) {
	launcher := exec.Command(u.path(agents.BinDir+"/"+program), args...)
	launcher.Env, launcher.Dir = env, u.m.root+"/work"
	output, err := launcher.CombinedOutput()
	return string(output), err
}

func TestLauncherPassesArgumentsOn(t *testing.T) {
	m := newMachine(t)
	m.write("it's $here/gemini", "#!/bin/sh\nprintf '%s|' \"$@\"")
	for _, r := range []policy.Request{{Command: []string{m.root + "/it's $here/gemini"}}, {Image: "any"}} {
		r.Workload = "gemini"
		if output, err := m.startWith(r).launch("gemini", []string{"PATH=" + agents.BinDir + ":" + m.root + "/it's $here"}, "a b", "*"); output != "a b|*|" {
			t.Errorf("%+v: %q, %v", r, output, err)
		}
	}
}

func TestAiderGetsItsRouteAsOptions(t *testing.T) {
	m := newMachine(t)
	m.write("home/.local/bin/aider", "#!/bin/sh\nprintf '%s|' \"$@\"")
	m.write("home/.aider.conf.yml", "model: chosen\nopenai-api-key: made-up-key-12345\napi-key: [gemini=made-up-key-67890]\n")
	u := m.start("aider")
	output, err := u.launch("aider", []string{"PATH=/usr/bin:/bin", "OPENAI_API_KEY=dummy"}, "file")
	m.must(err)
	has(t, output, "--set-env|OPENAI_API_KEY=dummy|file|", "--read|"+agents.RulesFile, "!ANTHROPIC")
	has(t, u.read("~/.aider.conf.yml")+u.read(agents.RulesFile), "model: chosen", "!made-up", "Read-only:", ".env")
}

func TestTheUsersFilesAreCopiesWithNoSecrets(t *testing.T) {
	m := newMachine(t)
	m.write("home/.codex/AGENTS.md", "be brief @~/notes/style.md @~/.codex/auth.json")
	m.write("home/notes/style.md", "a style")
	m.write("home/.codex/.env", "TOKEN=private")
	m.write("home/.codex/auth.json", "private")
	m.write("home/shared/SKILL.md", "a skill")
	m.write("home/shared/.env", "private")
	m.write("home/shared/.git/config", "private")
	m.link("home/.agents/skills/linked", "home/shared")
	m.link("home/shared/key.md", "home/.codex/auth.json")
	m.link("home/.codex/prompts/loop", "home/.codex/prompts")
	m.write("home/.codex/prompts/SKILL.md", "")
	// The user keeps a directory in the workspace, where a unit has replaced it.
	m.link("home/.codex/rules", "work/rules")
	m.link("work/rules", "home/.local/share/keyrings")
	u := m.start("codex")
	has(t, u.read("~/.codex/AGENTS.md")+u.read("~/.agents/skills/linked/SKILL.md")+u.read("~/notes/style.md"), "be brief", "a skill", "a style")
	has(t, u.read("ROOT/home/.codex/AGENTS.md"), "be brief")
	has(t, u.everything(), "!private")
	has(t, u.notes(), "does not get ~/.codex/prompts", "does not get ~/shared/.env", "codex login")
}
