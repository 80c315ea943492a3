package preset

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/agents"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

func inImage(preset string) policy.Request {
	return policy.Request{Workload: preset, Image: "any", Command: []string{"sh"}}
}

// export takes the user's set-up for a machine with another home and another workspace.
func (m *machine) export(preset string, to *machine) (Exported, error) {
	site, err := m.site(inImage(preset))
	m.must(err)
	return Export(site, site.MoveTo(to.root+"/work"))
}

func (m *machine) planImported(preset string, from kit.AgentProfile) (kit.Kit, error) {
	site, err := m.site(inImage(preset))
	m.must(err)
	site.Profile.Agent = from
	return Plan(site)
}

func (m *machine) startImported(preset string, from kit.AgentProfile) unit {
	m.t.Helper()
	k, err := m.planImported(preset, from)
	m.must(err)
	end, err := k.Create(m.t.Context())
	m.must(err)
	return unit{k, m, end}
}

func guardHook(command string) string {
	return fmt.Sprintf(`"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": %q}]}]}`, command)
}

func TestASetUpArrivesOnAnotherMachine(t *testing.T) {
	const key = "sk-ant-api03-made-up-5f3a9c7e1b2d4680aa71"
	here, there := newMachine(t), newMachine(t)
	here.env["ANTHROPIC_MODEL"] = "small"
	here.write("home/.claude/settings.json", `{"permissions": {"deny": ["Bash(curl:*)", "Read(/ROOT/work/keys)", "Read(/ROOT/work2)"]},
		"env": {"ANTHROPIC_API_KEY": "`+key+`"}, `+guardHook("~/bin/guard.sh")+`}`)
	here.write("home/bin/guard.sh", "#!/bin/sh\ngrep -q 'ROOT/work/keys' && exit 2\n")
	here.write("home/.claude/skills/tidy/SKILL.md", "be tidy")
	here.write("home/.claude/.credentials.json", key)
	here.write("home/.claude.json", `{"primaryApiKey": "`+key+`", "projects": {"ROOT": {"hasTrustDialogAccepted": true}}}`)
	here.write("work/.claude/settings.local.json", "{}")
	here.write("work/.claude/worktrees/other/file", "")
	here.write("work/.claude/.env", "A=b")

	e, err := here.export("claude-code", there)
	here.must(err)
	if !e.Guarded || !slices.Equal(e.Needed, []string{".claude/settings.local.json"}) {
		t.Errorf("guarded is %v, and it needs %q", e.Guarded, e.Needed)
	}
	has(t, strings.Join(e.Notes, "\n"), "env.ANTHROPIC_API_KEY in ~/.claude/settings.json is left out")

	u := there.startImported("claude-code", e.Profile)
	has(t, u.read("~/.claude/settings.json"), "Bash(curl:*)", "Read(/"+there.root+"/work/keys)", here.root+"/work2", "~/bin/guard.sh", "supervisor why")
	has(t, u.read("~/.claude.json")+u.read("~/.claude/.claude.json"), there.root+"/work", "hasCompletedOnboarding")
	has(t, u.read("~/bin/guard.sh"), there.root+"/work/keys")
	has(t, u.read(here.root+"/home/.claude/skills/tidy/SKILL.md"), "be tidy")
	has(t, u.everything(), "!"+key)
	if info, err := os.Stat(u.path("~/bin/guard.sh")); err != nil || info.Mode()&0o100 == 0 || u.Env["ANTHROPIC_MODEL"] != "small" {
		t.Errorf("the guard is %v, %v, and the model %q", info, err, u.Env["ANTHROPIC_MODEL"])
	}
	there.must(u.end())
}

func TestAUserWithNoSetUpSendsNone(t *testing.T) {
	m := newMachine(t)
	for _, preset := range agents.Presets() {
		if e, err := m.export(preset, m); err != nil || e.Own || e.Notes != nil {
			t.Errorf("%s: %+v, %v", preset, e, err)
		}
	}
}

func TestAGuardThatCannotTravelRefuses(t *testing.T) {
	for _, c := range []struct{ preset, file, settings, want string }{
		{"claude-code", "home/.claude/settings.json", guardHook("python3 ~/bin/gone.py"), "does not exist"},
		{"claude-code", "home/.claude/settings.json", guardHook("~/bin/guard.sh --rules ~/rules.json"), "put it in the workspace or the image"},
		{"claude-code", "home/.claude/settings.json", guardHook("npx guard"), "downloads what it runs"},
		{"claude-code", "home/.claude/settings.json", `"hooks": {"PreToolUse": [{"hooks": [{"type": "http", "url": "http://localhost:8080"}]}]}`, "on this machine"},
		{"claude-code", "work/.claude/settings.local.json", guardHook("ROOT/work/guard.sh"), "names the workspace by its path"},
		{"codex", "home/.codex/hooks.json", guardHook("ROOT/work/guard.sh"), "names the workspace by its path"},
	} {
		m := newMachine(t)
		for _, file := range []string{"home/bin/guard.sh", "home/rules.json", "work/guard.sh", "work/node_modules/.bin/guard"} {
			m.write(file, "#!/bin/sh\n")
		}
		m.write(c.file, "{"+c.settings+"}")
		if _, err := m.export(c.preset, newMachine(t)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.settings, err, c.want)
		}
	}
}

func TestTheAgentDoesNotStartWithoutWhatItsGuardRuns(t *testing.T) {
	for command, lacks := range map[string]string{
		"sh ~/bin/plain.sh":                   "",
		"~/bin/odd.sh":                        "/no/such/shell",
		"no-such-guard --strict":              "no-such-guard",
		"sh /usr/local/share/no-such.sh":      "/usr/local/share/no-such.sh",
		`sh "$CLAUDE_PROJECT_DIR"/ignored.sh`: "/work/ignored.sh",
	} {
		here, there := newMachine(t), newMachine(t)
		here.write("home/bin/plain.sh", "")
		here.write("home/bin/odd.sh", "#!/no/such/shell\n")
		here.write("work/ignored.sh", "")
		here.write("home/.claude/settings.json", "{"+guardHook(command)+"}")
		there.write("bin/claude", "#!/bin/sh\necho started")
		e, err := here.export("claude-code", there)
		here.must(err)
		launcher := exec.Command(there.startImported("claude-code", e.Profile).path(agents.BinDir + "/claude"))
		launcher.Env = []string{"PATH=" + there.root + "/bin:/usr/bin:/bin"}
		output, _ := launcher.CombinedOutput()
		if lacks == "" {
			has(t, string(output), "started")
		} else {
			has(t, string(output), lacks, "would let everything through", "!started")
		}
	}
}

func TestAProfileMountsNothingButItsOwnFiles(t *testing.T) {
	m := newMachine(t)
	profile := func(path string, f kit.File) kit.AgentProfile {
		return kit.AgentProfile{Home: "/home/dev", Dir: "/home/dev/.claude", Files: map[string]kit.File{path: f}}
	}
	plain, link := kit.File{Content: []byte("x")}, kit.File{Link: m.root + "/state"}
	has(t, m.startImported("claude-code", profile("/opt/guard.sh", plain)).read("/opt/guard.sh"), "x")
	for _, from := range []kit.AgentProfile{
		profile("/opt/guard.sh", link), profile(policy.UnitHome, link), profile("/opt/../../x", plain), profile("relative", plain),
		profile(m.root+"/work/AGENTS.md", plain), profile("/usr/bin/git", plain), profile(agents.WhyDir+"/supervisor", plain),
		{Home: "/home/dev", Dir: "/usr/bin"}, {Home: "/home/dev", Dir: "/"},
	} {
		if _, err := m.planImported("claude-code", from); err == nil {
			t.Errorf("%+v was taken", from)
		}
	}
}
