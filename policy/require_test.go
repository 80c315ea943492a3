package policy

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// requiredKeys has a value for each key that can be required, and one that goes against it if any does.
var requiredKeys = map[string][2]string{
	"image": {"debian", "alpine"}, "mode": {"staged", "direct"}, "guard": {"writes", "mounts"}, "cache": {"true"}, "stop_on_leak": {"true", "false"},
	"protect": {"[a]"}, "hide": {"[a]"}, "expect": {"[a]"}, "rules_from": {"[srt]"}, "devices": {"[/dev/null]"},
	"mounts":        {"[{source: /usr/share, target: /a}]", "[{source: /usr/lib, target: /a}]"},
	"undo.disabled": {"true", "false"}, "undo.size": {"8g", "1g"}, "undo.age": {"900h", "1h"},
	"git.follow": {"none", "defaults"}, "git.remote": {"fetch", "push"}, "git.branches": {"['a/*']", "[main]"}, "git.sign": {"true", "false"},
	"env": {"{A: b}", "{A: c}"}, "secrets": {"[{env: EDITOR}]"}, "canaries": {"[{env: BAIT}]"}, "credentials": {"{npm: {}}", "{npm: {from: {env: A}}}"},
	"network.mode": {"proxy", "host"}, "network.allow": {"[a.example]"}, "network.ask": {"true"},
	"network.routes": {"{a: {upstream: 'https://a.example', url_env: A}}", "{a: {upstream: 'https://b.example', url_env: A}}"},
	"seccomp.allow":  {"[keyctl]"}, "seccomp.deny": {"[ptrace]"},
	"limits.memory": {"1g", "2g"}, "limits.cpus": {"1", "1.5"}, "limits.pids": {"9", "10"}, "limits.timeout": {"1h", "2h"}, "limits.tokens": {"1M", "2M"},
	"identity.values": {"[a]"}, "identity.goals": {"[a]"}, "identity.commitments": {"[a]"}, "identity.policies": {"[a]"},
	"identity.capabilities": {"[a]"}, "identity.architecture": {"[a]"}, "identity.memory": {"[a]"},
	"identity.on_altering": {"halt", "notice"}, "identity.ephemeral": {"true", "false"},
	"identity.parties": {"[{name: ops, notify: {file: /a}}]", "[{name: ops, notify: {file: /b}}]"},
}

func nested(key, value string) string {
	return "{" + strings.ReplaceAll(key, ".", ": {") + ": " + value + strings.Repeat("}", 1+strings.Count(key, "."))
}

func TestEveryKeyIsJoinedOrCannotBeRequired(t *testing.T) {
	d := newDesk(t)
	d.write(".srt-settings.json", `{"filesystem": {"denyRead": ["a"], "allowWrite": ["."]}}`)
	essence := func(p *Policy) Policy {
		bare := *p
		bare.Managed, bare.Origins, bare.spec = nil, nil, nil
		return bare
	}
	var done []string
	for _, key := range specKeys() {
		if key.section || slices.ContainsFunc(done, func(above string) bool { return strings.HasPrefix(key.name, above+".") }) {
			continue
		}
		done = append(done, key.name)
		t.Run(key.name, func(t *testing.T) {
			d.t = t
			sample, known := requiredKeys[key.name]
			if !known {
				_, err := managedOf("require: {" + key.name + ": }")
				refused(t, err, "cannot be required")
				return
			}
			r := d.workloads("w: {}")
			if key.name == "git.branches" {
				r.Remote = "push"
			}
			d.manage("")
			without := essence(d.load(r))
			d.manage("require: {" + key.name + ": " + sample[0] + "}")
			dotted := d.load(r)
			if reflect.DeepEqual(essence(dotted), without) {
				t.Error("it changes nothing")
			}
			d.manage("require: " + nested(key.name, sample[0]))
			same(t, essence(d.load(r)), essence(dotted))
			again, err := d.managed.Apply(dotted, d.Caller)
			must(t, err)
			same(t, essence(again), essence(dotted))
			d.load(d.workloads("w: " + nested(key.name, sample[0])))
			if sample[1] != "" {
				r = d.workloads("w: " + nested(key.name, sample[1]))
				d.refuses(r, "("+managedFile+":2)")
				d.refuses(r, FileName+":3: ")
			}
		})
	}
}

func TestTheStrictestValueHolds(t *testing.T) {
	d := newDesk(t)
	d.manage("require: {limits: {timeout: 2h, pids: 5}, guard: broker}", "require: {limits: {timeout: 1h, pids: 50}, guard: mounts, git.remote: push}")
	p := d.load(Request{})
	same(t, []any{p.Limits, p.Guard, p.Remote}, []any{Limits{Timeout: time.Hour, Pids: 5}, BrokerGuard, RemotePush})
	p = d.load(Request{Timeout: time.Minute, Remote: "none"})
	same(t, []any{p.Limits.Timeout, p.Remote}, []any{time.Minute, RemoteNone})
	d.refuses(Request{Timeout: 90 * time.Minute}, "--timeout: limits.timeout 1h30m0s goes against the managed policy, which requires 1h0m0s ("+ManagedDir+"/policy.d/1.yaml:2)")

	d.manage("require: {network.mode: none, cache: false, undo.disabled: false, seccomp.deny: [keyctl], canaries: [{env: EDITOR}]}")
	p = d.load(Request{Workload: "codex"})
	same(t, []any{p.Network, p.Cache}, []any{Network{Mode: NoNetwork}, false})
	for words, r := range map[string]Request{
		"--allow-host: network.mode proxy": {Workload: "codex", AllowHosts: []string{"a.example"}},
		"--ask: network.mode proxy":        {Ask: true},
		"--credential: network.mode proxy": {Credentials: []string{"npm"}},
		"--no-undo: undo.disabled true":    {NoUndo: true},
		"--cache: cache true":              {Cache: true},
		"--secret: the variable EDITOR":    {Secrets: []string{"EDITOR"}},
	} {
		d.refuses(r, words)
	}
	d.refuses(d.workloads("w: {seccomp: {allow: [keyctl]}}"), "requires that it is denied")
}

func TestARequiredRouteChangesThePresets(t *testing.T) {
	d := newDesk(t)
	d.manage("require: {network.routes.anthropic.upstream: 'https://gw.example'}\npermit: {network.allow: []}")
	want := Route{Name: "anthropic", Upstream: "https://gw.example", URLEnv: "ANTHROPIC_BASE_URL", KeyEnv: "ANTHROPIC_API_KEY", Header: "x-api-key"}
	same(t, d.load(Request{Workload: "claude-code"}).Network.Routes, []Route{want})
	same(t, d.load(Request{}).Network, Network{Mode: NoNetwork})
}

func required(rules []Rule) []string {
	return patternsOf(slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return !r.Origin.Managed() }))
}

func TestRequiredPatternsHoldWhereverTheProjectIsSeenFrom(t *testing.T) {
	d := newDesk(t)
	app := d.Dir
	for _, name := range []string{".git/HEAD", "config/keys/a", "deploy/a", "../other/.git/HEAD", "../other/config/a", "../home/.ssh/id"} {
		d.write(name, "")
	}
	other := filepath.Dir(app) + "/other"
	d.manage("require: {protect: [deploy, AGENTS.md], hide: [config/keys, ~/.ssh]}")

	p := d.load(d.workloads("w: {unprotect: [AGENTS.md]}"))
	same(t, required(p.Protect), []string{"deploy", "AGENTS.md"})
	same(t, required(p.Hide), []string{"config/keys", accountHome() + "/.ssh", d.Home + "/.ssh"})
	must(t, os.Remove(app+"/"+FileName))

	has := func(rules []Rule, pattern string) {
		t.Helper()
		if !slices.Contains(required(rules), pattern) {
			t.Errorf("%q lacks %q", required(rules), pattern)
		}
	}
	has(d.load(Request{Mounts: []string{other + "/config"}}).Hide, other+"/config/keys")
	for _, path := range []string{"config/keys/a:/mnt/a", "~/.ssh/id", "~/.ssh"} {
		d.refuses(Request{Mounts: []string{path}}, "requires that it is hidden ("+managedFile+":2)")
	}
	d.refuses(Request{File: d.write("f.yaml", "version: 1\nworkloads: {w: {secrets: [{env: A, file: ~/.ssh/id}]}}")}, "f.yaml:2: the secret from")

	d.Dir = other
	has(d.load(Request{Workspace: app + "/config"}).Hide, "keys")
	has(d.load(Request{Workspace: app + "/deploy"}).Protect, ".")
	d.refuses(Request{Workspace: app + "/config/keys"}, "--workspace: the workspace "+app+"/config/keys goes against")

	// Without a repository, the project is where the command is given.
	must(t, os.RemoveAll(app+"/.git"))
	d.Dir, d.Home = app, t.TempDir()
	has(d.load(Request{Workspace: "config"}).Hide, "keys")
	has(d.load(Request{Workspace: ".."}).Protect, "work/deploy")
}

func TestNoMountWritesPastARequiredStage(t *testing.T) {
	d := newDesk(t)
	for _, name := range []string{".git/HEAD", "src/a", "docs/a", "../other/a"} {
		d.write(name, "")
	}
	d.manage("require: {mode: staged}")
	const words = "requires that the project is staged (" + managedFile + ":2)"
	d.refuses(Request{Mounts: []string{".:/mnt/a:rw"}}, words)
	d.refuses(Request{Workspace: "docs", Mounts: []string{"src:rw"}}, words)
	_, err := d.load(Request{Mounts: []string{"src", "../other:rw"}}).Allow(Change{Mounts: []string{"src:/mnt/a:rw"}}, d.Caller)
	refused(t, err, words)
}

func TestTheHostsNetworkGoesAgainstARequiredLimitOnTokens(t *testing.T) {
	d := newDesk(t)
	d.manage("require: {limits.tokens: 1M}")
	d.refuses(d.workloads("w: {network: {mode: host}}"), ":3: network.mode host goes against the managed policy, which requires that tokens are counted ("+managedFile+":2)")
}

func TestComposeTakesInNothingThatMustBeHidden(t *testing.T) {
	d := newDesk(t)
	d.write("compose.yaml", "services: {db: {image: redis, env_file: db.env}}")
	d.write("db.env", "PASSWORD=made-up")
	r := d.workloads("w: {compose: compose.yaml}")
	same(t, d.load(r).Services[0].Env["PASSWORD"], "made-up")
	d.manage("require: {hide: [db.env]}")
	same(t, d.load(r).Services[0].Env["PASSWORD"], "")
}

func TestAUnitAndItsServicesShareACeiling(t *testing.T) {
	d := newDesk(t)
	const two = "services: {a: {command: [a]}, b: {command: [b]}}"
	for _, c := range []struct {
		required, workload string
		unit, service      Limits
	}{
		{"memory: 8g, cpus: 4, pids: 101", "", Limits{Memory: 8 << 30, CPUs: 4, Pids: 101}, Limits{Memory: 8 << 30, CPUs: 4, Pids: 101}},
		{"memory: 8g, cpus: 4, pids: 101", two, Limits{Memory: 4 << 30, CPUs: 2, Pids: 50}, Limits{Memory: 2 << 30, CPUs: 1, Pids: 25}},
		{"memory: 8g", two + ", limits: {memory: 6g, pids: 9}", Limits{Memory: 6 << 30, Pids: 9}, Limits{Memory: 1 << 30, Pids: 9}},
		{"memory: 8g", two + ", limits: {memory: 1g}", Limits{Memory: 1 << 30}, Limits{Memory: 1 << 30}},
	} {
		d.manage("require: {limits: {" + c.required + "}}")
		p := d.load(d.workloads("w: {" + c.workload + "}"))
		same(t, []Limits{p.Limits, p.LimitsOfService()}, []Limits{c.unit, c.service})
		again, err := d.managed.Apply(p, d.Caller)
		must(t, err)
		same(t, again, p)
	}
	d.manage("require: {limits.pids: 10}")
	d.refuses(d.workloads("w: {"+two+", limits: {pids: 9}}"), "too little is left")
}

func TestAPathOfTheHostAlsoHoldsInALinkedWorktree(t *testing.T) {
	d := newDesk(t)
	linked := filepath.Dir(d.Dir) + "/linked"
	for name, content := range map[string]string{
		".git/HEAD": "ref: refs/heads/main", ".git/objects/a": "", ".git/refs/a": "", ".git/worktrees/linked/HEAD": "ref: refs/heads/a",
		".git/worktrees/linked/commondir": "../..", ".git/worktrees/linked/gitdir": linked + "/.git", "../linked/.git": "gitdir: " + d.Dir + "/.git/worktrees/linked",
	} {
		d.write(name, content+"\n")
	}
	d.manage("require: {hide: [" + d.Dir + "/keys]}")
	same(t, required(d.load(Request{Workspace: linked}).Hide), []string{d.Dir + "/keys", "keys"})
}
