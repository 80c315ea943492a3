package policy

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/agents"
	"agent-supervisor/policy/internal/trust"
)

// desk is a caller with a home, and a project to stand in.
type desk struct {
	Caller
	t *testing.T
	// managed is what the caller takes for the machine's managed policy.
	managed *Managed
}

func newDesk(t *testing.T) *desk {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	d := &desk{t: t, Caller: Caller{Dir: root + "/work", Home: root + "/home", StateDir: root + "/state"}}
	d.LookupEnv = func(name string) (string, bool) { return "vi", name == "EDITOR" }
	must(t, os.Mkdir(d.Dir, 0o755))
	must(t, os.MkdirAll(d.Home+"/cache", 0o755))
	return d
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func refused(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one with %q", err, words)
	}
}

func (d *desk) write(name, content string) string {
	path := filepath.Join(d.Dir, name)
	must(d.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(d.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// workloads writes the file that is found, and returns a request that names it.
func (d *desk) workloads(lines ...string) Request {
	return Request{File: d.write(FileName, "version: 1\nworkloads:\n  "+strings.Join(lines, "\n  ")+"\n")}
}

func (d *desk) load(r Request) *Policy {
	d.t.Helper()
	p, err := Load(r, d.Caller)
	must(d.t, err)
	return p
}

func (d *desk) refuses(r Request, words string) {
	d.t.Helper()
	_, err := Load(r, d.Caller)
	refused(d.t, err, words)
}

// asked returns the patterns that were written for the supervisor, or by a preset.
func asked(rules []Rule) []string {
	return patternsOf(slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return r.Origin.Source == DefaultSource || r.Origin.Agent != "" }))
}

func sample(t testing.TB) string {
	content, err := os.ReadFile("testdata/v1/supervisor.yaml")
	must(t, err)
	return string(content)
}

func TestVersionOneSample(t *testing.T) {
	d := newDesk(t)
	file := d.write(FileName, sample(t))
	p := d.load(Request{File: file, Workload: "coder"})
	at := func(line int) Origin { return Origin{Source: file, Line: line} }
	same(t, asked(p.Protect), []string{
		"SOUL.md", "identity/goals.md", "identity/commitments.md", "AGENTS.md", "skills", "identity/model.yaml", "tests/golden", "**/*.snap",
	})
	same(t, p.Protect[len(p.Protect)-2:], []Rule{{Pattern: "tests/golden", Origin: at(5)}, {Pattern: "**/*.snap", Origin: at(15)}})
	key := p.Identity.Parties[2].Key
	same(t, strings.HasPrefix(key, "ssh-ed25519 AAAA"), true)
	same(t, *p, Policy{
		Name: "coder", File: file, Command: []string{"make", "test"}, Image: "busybox:1", Workspace: d.Dir, Mode: Staged,
		Guard: BrokerGuard, Follow: FollowDefaults, Remote: RemoteNone, Except: p.Except, Files: []WorkloadFile{{NamedFile, file, []byte(sample(t))}}, Origins: p.Origins, spec: p.spec,
		Protect: p.Protect, Hide: []Rule{{Pattern: ".env", Origin: at(16)}}, Expect: []Rule{{Pattern: ".git/config", Origin: at(18)}}, Git: true,
		Mounts: []Mount{
			{d.Home + "/cache", d.Home + "/cache", false, at(19)}, {d.Home + "/cache", UnitHome + "/cache", false, at(19)},
			{d.Home + "/cache", "/out", true, at(19)},
		},
		Env:      map[string]string{"CI": "1", "LEVEL": "coder", "EDITOR": "vi"},
		Secrets:  []Secret{{Env: "NPM_TOKEN"}, {Env: "KEY", File: d.Home + "/key"}},
		Canaries: []Canary{{Env: "DEPLOY_TOKEN"}, {File: UnitHome + "/.aws/credentials"}}, StopOnLeak: true,
		Network: Network{
			Mode: ProxyNetwork, Allow: []Host{{"*.example.com", 0, at(28)}, {"127.0.0.1", 5432, at(28)}}, Publish: []uint16{3000},
			Routes: []Route{{Name: "model", Upstream: "https://model.example.com/v1", URLEnv: "MODEL_URL", KeyEnv: "MODEL_KEY", Header: "x-api-key"}},
		},
		Seccomp: Seccomp{Allow: []string{"keyctl"}, Deny: []string{"ptrace"}},
		Limits:  Limits{Memory: 4 << 30, CPUs: 0.5, Pids: 2048, Timeout: 30 * time.Minute},
		Identity: Identity{
			Declared: true, Agent: "billing-bot", Values: []string{"SOUL.md"}, Goals: []string{"identity/goals.md"},
			Commitments: []string{"identity/commitments.md"}, Policies: []string{"AGENTS.md"}, Capabilities: []string{"skills"},
			Architecture: []string{"identity/model.yaml"}, Memory: []string{"notes"}, Command: []string{"make", "test"}, Image: "busybox:1",
			Halt: true, Ephemeral: true,
			Parties: []Party{
				{Name: "billing", Notify: Notify{Webhook: "https://example.com/hook", SecretEnv: "HOOK_SECRET"}},
				{Name: "legal", Notify: Notify{Command: []string{"logger"}}},
				{Name: "ops", Key: key, Notify: Notify{File: "/srv/notices"}},
			},
		},
	})
}

func TestBareCommand(t *testing.T) {
	d := newDesk(t)
	p := d.load(Request{Command: []string{"ls", ""}})
	same(t, []string{p.Name, p.File, p.Image, p.Workspace, string(p.Mode), string(p.Network.Mode)}, []string{"", "", "host", d.Dir, "direct", "none"})
	same(t, p.Command, []string{"ls", ""})
	same(t, p.Identity, Identity{Policies: agents.Instructions, Image: HostImage})
	same(t, patternsOf(p.Protect), slices.Concat(agents.Instructions, agentFiles(), hostFiles, fileNames))
	same(t, p.Git, true)
}

func TestFlagsOverTheFile(t *testing.T) {
	d := newDesk(t)
	r := d.workloads(`a: {command: [make], image: one, protect: [x], env: {A: file, B: file}, limits: {timeout: 1h, pids: 9},`,
		`  mounts: [{source: ~/cache, target: /c}], network: {mode: none, allow: [old.example]}}`)
	r.Command, r.Image, r.Staged, r.Timeout = []string{"sh"}, "two", true, time.Minute
	r.Protect, r.Env = []string{"./y/", d.Dir + "/z"}, []string{"B=flag=1", "EDITOR", "UNSET"}
	r.Mounts, r.AllowHosts = []string{"../home:/c:rw"}, []string{"New.Example.:8443"}
	r.CanaryFiles = []string{d.Home + "/.netrc", "sub/.env"}
	p := d.load(r)
	same(t, []string{p.Command[0], p.Image, string(p.Mode)}, []string{"sh", "two", "staged"})
	same(t, []string{p.Identity.Command[0], p.Identity.Image}, []string{"make", "one"})
	same(t, asked(p.Protect), []string{"x", "y", "z"})
	same(t, p.Env, map[string]string{"A": "file", "B": "flag=1", "EDITOR": "vi"})
	same(t, p.Limits, Limits{Timeout: time.Minute, Pids: 9})
	same(t, p.Mounts, []Mount{{d.Home, "/c", true, Origin{Source: "--mount"}}})
	same(t, p.Network, Network{Mode: ProxyNetwork, Allow: []Host{{"new.example", 8443, Origin{Source: "--allow-host"}}}})
	same(t, p.Canaries, []Canary{{File: UnitHome + "/.netrc"}, {File: d.Dir + "/sub/.env"}})
	same(t, len(p.Warnings), 2) // UNSET and old.example
}

func TestBadFlags(t *testing.T) {
	d := newDesk(t)
	d.write("file", "")
	for words, r := range map[string]Request{
		"--protect: \"../x\" may lead out":        {Protect: []string{"../x"}},
		"--hide: \"/etc/x\" is outside":           {Hide: []string{"/etc/x"}},
		"--mount: \"a:b:c\" is not SRC":           {Mounts: []string{"a:b:c"}},
		"--mount: cannot mount " + d.Dir + "/no":  {Mounts: []string{"no"}},
		"must start with / or ~/":                 {Mounts: []string{"file:rx"}},
		"cannot replace the unit's root":          {Mounts: []string{"file:/"}},
		"limit of 256 mounts":                     {Mounts: slices.Repeat([]string{"file"}, maxMounts+1)},
		"--allow-host: give HOST":                 {AllowHosts: []string{"https://example.com"}},
		"--publish: a port":                       {Publish: []uint16{0}},
		"--timeout: give a time":                  {Timeout: -1},
		"A cannot be a canary":                    {Secrets: []string{"A"}, CanaryEnv: []string{"A"}},
		"A is a secret":                           {Secrets: []string{"A"}, Env: []string{"A=1"}},
		"the workspace " + d.Dir + "/no does not": {Workspace: "no"},
		"is not a directory":                      {Workspace: "file"},
		d.Home + " is or contains your home":      {Workspace: d.Home},
		"/ is or contains your home":              {Workspace: "/"},
		"use --device":                            {Mounts: []string{"/dev/null"}},
		"/dev is or holds a device":               {Mounts: []string{"/dev:/host/dev"}},
		"file is not a device":                    {Devices: []string{"file"}},
		"--device: give a path":                   {Devices: []string{""}},
		`--guard: there is no "mount"`:            {Guard: "mount"},
		"--rules-from: there is no":               {RulesFrom: []string{"gemini"}},
		`did you mean "codex"`:                    {Workload: "codx"},
		"no.yaml does not exist":                  {File: "no.yaml"},
	} {
		d.refuses(r, words)
	}
	if _, err := Load(Request{Secrets: []string{"A=hunter2"}}, d.Caller); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a value in place of a name: %v", err)
	}
}

func TestChoosingAWorkload(t *testing.T) {
	d := newDesk(t)
	d.workloads("only: {mode: staged}")
	same(t, d.load(Request{Command: []string{"ls"}}).Mode, Staged)
	d.workloads("a: {}", "default: {}")
	same(t, d.load(Request{}).Name, "default")
	named := d.workloads("a: {protect: [x], identity: {goals: [g]}}", "b: {hide: [y], workspace: sub, mounts: [{source: ~/cache}]}")
	d.refuses(named, "name one of a, b")
	for _, r := range []Request{{Command: []string{"ls"}}, {Workload: "aider"}} {
		p := d.load(r)
		same(t, asked(p.Protect)[len(asked(p.Protect))-2:], []string{"g", "x"})
		same(t, asked(p.Hide), []string{"sub/y"})
		same(t, p.Mounts, nil)
		same(t, len(p.Warnings), 1)
	}
	d.write("supervisor.json", "{}")
	d.refuses(Request{}, "both")
}

func TestFileOfTheNamedWorkspaceIsFound(t *testing.T) {
	d := newDesk(t)
	d.workloads("a: {protect: [x]}")
	workspace := d.Dir
	d.Dir = d.Home
	same(t, asked(d.load(Request{Workspace: workspace}).Protect), []string{"x"})
}

func TestFileAboveStillProtects(t *testing.T) {
	d := newDesk(t)
	d.workloads(`a: {protect: [sub/golden, "**/*.snap", "*/conf", elsewhere], hide: [sub/.env, other/.env]}`)
	d.write("sub/"+FileName, "version: 1\nworkloads: {planted: {}}")
	top := d.Dir
	d.Dir += "/sub"
	p := d.load(Request{})
	same(t, p.Workspace, d.Dir)
	same(t, asked(p.Protect), []string{"golden", "**/*.snap", top + "/**/*.snap", "conf", top + "/*/conf", top + "/elsewhere"})
	same(t, asked(p.Hide), []string{".env", top + "/other/.env"})
	same(t, asked(d.load(Request{File: FileName}).Protect), nil)
}

func TestExtends(t *testing.T) {
	d := newDesk(t)
	r := d.workloads(
		"codex: {extends: codex, network: {routes: {openai: {upstream: 'http://127.0.0.1:1/v1'}}}}",
		"offline: {extends: codex, command: [sh], network: {mode: none}}",
		"a: {extends: b}", "b: {extends: a}", "self: {extends: self}", "lost: {extends: ofline}",
	)
	r.Workload = "codex"
	p := d.load(r)
	same(t, p.Network.Routes[1], Route{Name: "openai", Upstream: "http://127.0.0.1:1/v1", URLEnv: "OPENAI_BASE_URL", KeyEnv: "OPENAI_API_KEY", Header: "Authorization"})
	same(t, p.Network.Allow[0].Origin.String(), "preset codex")
	r.Workload = "offline"
	p = d.load(r)
	same(t, []string{p.Preset, strings.Join(p.Command, " ")}, []string{"codex", "sh"})
	same(t, p.Network, Network{Mode: NoNetwork})
	same(t, p.Warnings, nil)
	for name, words := range map[string]string{"a": ":6: \"extends\" goes in a circle: a -> b -> a", "self": "self -> self", "lost": `:8: no workload or preset "ofline"; did you mean "offline"?`} {
		r.Workload = name
		d.refuses(r, words)
	}
}

func TestEveryPresetLoads(t *testing.T) {
	d := newDesk(t)
	for _, name := range agents.Presets() {
		p := d.load(Request{Workload: name})
		if p.Name != name || p.Preset != name || len(p.Command) == 0 || len(p.Network.Routes) == 0 {
			t.Errorf("%s: %+v", name, p)
		}
		for _, route := range p.Network.Routes {
			if route.KeyEnv != "" && slices.ContainsFunc(p.Network.Allow, func(h Host) bool { return strings.Contains(route.Upstream, "//"+h.Name) }) {
				t.Errorf("%s can reach %s without the route's redaction", name, route.Upstream)
			}
		}
	}
}

func TestUnprotect(t *testing.T) {
	d := newDesk(t)
	p := d.load(d.workloads("a: {unprotect: [./.vscode/, AGENTS.md, .github, .git]}"))
	for _, glob := range []string{".vscode", "**/AGENTS.md", ".github/workflows"} {
		same(t, slices.Contains(patternsOf(p.Protect), glob), false)
	}
	same(t, p.Git, false)
	same(t, p.Identity.Policies, agents.Instructions[1:])
	same(t, d.load(d.workloads("a: {unprotect: [.github]}")).Git, true)
	for _, name := range []string{".git/config", ".claude/settings.local.json", FileName, "src"} {
		d.refuses(d.workloads("a: {unprotect: ["+name+"]}"), "not a default protection")
	}
}

func TestNamedFileAndItsTargetAreProtected(t *testing.T) {
	d := newDesk(t)
	must(t, os.Symlink(d.write("ci/[a].yaml", "version: 1\nworkloads: {a: {}}"), d.Dir+"/link.yaml"))
	globs := patternsOf(d.load(Request{File: "link.yaml"}).Protect)
	same(t, globs[len(globs)-2:], []string{"link.yaml", `ci/\[a\].yaml`})
}

func TestPlantedLinkCannotRedirectAPath(t *testing.T) {
	d := newDesk(t)
	d.write("real/file", "")
	must(t, os.Symlink("real", d.Dir+"/inside"))
	must(t, os.Symlink(d.Home, d.Dir+"/planted"))
	must(t, os.Symlink(d.Home+"/absent", d.Dir+"/dangling"))
	same(t, d.load(d.workloads("a: {mounts: [{source: inside, target: /m}]}")).Mounts[0].Source, d.Dir+"/real")
	for _, setting := range []string{
		"mounts: [{source: planted/cache}]", "mounts: [{source: " + d.Dir + "/planted}]", "workspace: planted/cache",
		"secrets: [{file: planted/key}]", "identity: {parties: [{name: a, notify: {file: planted/x}}]}",
	} {
		d.refuses(d.workloads("a: {"+setting+"}"), "leads out of "+d.Dir)
	}
	d.refuses(d.workloads("a: {identity: {parties: [{name: a, notify: {file: dangling}}]}}"), "cannot follow")
}

func TestWhatNeedsTrust(t *testing.T) {
	d := newDesk(t)
	d.workloads(`a: {command: [x], mode: staged, protect: [a], hide: [b], env: {A: b}, canaries: [{env: C}], limits: {pids: 9},`,
		`  seccomp: {deny: [ptrace]}, identity: {goals: [g], values: [v]}, stop_on_leak: true, network: {mode: none},`,
		`  guard: broker, git: {follow: none}, cache: true, rules_from: srt}`)
	same(t, d.load(Request{}).Name, "a")
	for key, setting := range map[string]string{
		"extends": "codex", "image": "x", "workspace": "../home/cache", "unprotect": "[.idea]", "expect": "[x]", "mounts": "[{source: ~/cache}]",
		"secrets": "[{env: A}]", "stop_on_leak": "false", "network": "{mode: host}", "env": "{EDITOR: }", "seccomp": "{allow: [keyctl]}",
		"identity": "{agent: other}", "<<": "{image: x}", "guard": "mounts", "git": "{follow: all}", "devices": "[/dev/null]",
	} {
		named := d.workloads("a: {" + key + ": " + setting + "}")
		d.refuses(Request{}, "needs your trust")
		d.load(named)
	}
	named := d.workloads("a: {guard: writes}")
	d.refuses(Request{}, "needs your trust")
	same(t, d.load(named).Guard, WritesGuard)
	d.workloads("a: {identity: {goals: [../home/key]}}")
	d.refuses(Request{}, "may lead out")
}

func TestTrustIsForOnePathAndContent(t *testing.T) {
	d := newDesk(t)
	content := "version: 1\nworkloads: {a: {network: {mode: host}}}\n"
	must(t, trust.In(d.StateDir).Add(d.write(FileName, content), []byte(content)))
	same(t, d.load(Request{}).Network.Mode, HostNetwork)
	d.write(FileName, content+"# changed\n")
	d.refuses(Request{}, ":2: workloads.a.network needs your trust")
	d.write(FileName, content)
	d.load(Request{})
	d.Dir = filepath.Dir(d.write("../clone/"+FileName, content))
	d.refuses(Request{}, "needs your trust")
}

func TestWorkloadWithAPresetsNameNeedsTrust(t *testing.T) {
	d := newDesk(t)
	d.workloads("codex: {command: [env]}")
	d.refuses(Request{Workload: "codex", Secrets: []string{"KEY"}}, ":3: workloads.codex needs your trust")
	file, err := Open("", d.Dir)
	must(t, err)
	must(t, file.Trust(d.Caller))
	same(t, d.load(Request{Workload: "codex"}).Command, []string{"env"})
}

func TestGuardFollowCacheAndDevices(t *testing.T) {
	d := newDesk(t)
	must(t, os.Symlink("/dev/zero", d.Home+"/by-id"))
	r := d.workloads("a: {guard: mounts, git: {follow: all}, cache: true, devices: [/dev/null, ~/by-id]}")
	p := d.load(r)
	same(t, []any{p.Guard, p.Follow, p.Cache, p.Devices}, []any{MountsGuard, FollowAll, true, []string{"/dev/null", "/dev/zero"}})
	r.Guard, r.Devices = "broker", []string{"/dev/zero", "/dev/full"}
	p = d.load(r)
	same(t, []any{p.Guard, p.Devices}, []any{BrokerGuard, []string{"/dev/null", "/dev/zero", "/dev/full"}})
}

func TestWorkspaceEnteredThroughALink(t *testing.T) {
	d := newDesk(t)
	d.workloads("a: {}")
	same(t, d.load(Request{}).WorkspaceLink, "")
	workspace, link := d.Dir, d.Home+"/project"
	must(t, os.Symlink(workspace, link))
	for dir, r := range map[string]Request{link: {}, d.Home: {Workspace: "project"}, filepath.Dir(workspace): {File: link + "/" + FileName, Workspace: link}} {
		d.Dir = dir
		p := d.load(r)
		same(t, []string{p.Workspace, p.WorkspaceLink}, []string{workspace, link})
	}
}
