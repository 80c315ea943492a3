package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	aCredential = "credentials: {api: {hosts: [api.example], from: {env: REAL}, env: TOKEN, allow: [GET /v1/*]}}"
	aRoute      = "network: {routes: {llm: {upstream: 'https://llm.example/v1', url_env: URL, key_env: KEY, header: x-key}}}"
	aMount      = "mounts: [{source: /usr/share, target: /mnt/share, writable: true}]"
	aPublicKey  = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
	aWebhook    = "identity: {parties: [{name: ops, key: " + aPublicKey + ", notify: {webhook: 'https://hook.example/a', secret_env: HOOK}}]}"
)

// trustedKeys has, for each key that needs trust, a workload that uses it and an entry that permits that.
var trustedKeys = map[string][2]string{
	"extends":                            {"extends: codex", "codex"},
	"image":                              {"image: debian", "debian"},
	"workspace":                          {"workspace: /usr/share", "/usr"},
	"guard":                              {"guard: writes", "writes"},
	"unprotect":                          {"unprotect: [AGENTS.md]", "AGENTS.md"},
	"expect":                             {"expect: [dist/a]", "dist"},
	"mounts":                             {aMount, "/usr:rw"},
	"mounts.source":                      {aMount, "/usr"},
	"mounts.target":                      {aMount, "/mnt"},
	"mounts.writable":                    {aMount, "true"},
	"devices":                            {"devices: [/dev/null]", "/dev/nu*"},
	"undo.disabled":                      {"undo: {disabled: true}", "true"},
	"undo.size":                          {"undo: {size: 8GiB}", "10g"},
	"undo.age":                           {"undo: {age: 1000h}", "2000h"},
	"git.follow":                         {"git: {follow: all}", "all"},
	"git.remote":                         {"git: {remote: fetch}", "push"},
	"git.branches":                       {"git: {branches: [agent/a*]}", "agent/*"},
	"git.sign":                           {"git: {sign: true}", "true"},
	"env":                                {"env: {EDITOR: }", "EDIT*"},
	"secrets":                            {"secrets: [{env: EDITOR}]", "EDITOR"},
	"secrets.env":                        {"secrets: [{env: EDITOR}]", "EDITOR"},
	"secrets.file":                       {"secrets: [{file: /usr/key}]", "/usr"},
	"credentials":                        {aCredential, "api"},
	"credentials.hosts":                  {aCredential, "*.example"},
	"credentials.from.env":               {aCredential, "REAL"},
	"credentials.from.file":              {"credentials: {npm: {from: {file: /usr/key}}}", "/usr/key"},
	"credentials.from.command":           {"credentials: {npm: {from: {command: [vault, read, a]}}}", "vault read *"},
	"credentials.from.lifetime":          {"credentials: {npm: {from: {command: [vault], lifetime: 1h}}}", "2h"},
	"credentials.env":                    {aCredential, "TOKEN"},
	"credentials.allow":                  {aCredential, "GET /**"},
	"stop_on_leak":                       {"stop_on_leak: false", "false"},
	"network.mode":                       {"network: {mode: host}", "host"},
	"network.allow":                      {"network: {allow: ['@go']}", "@go"},
	"network.disallow":                   {"extends: codex, network: {disallow: [chatgpt.com]}", "chatgpt.com"},
	"network.ask":                        {"network: {ask: true}", "true"},
	"network.publish":                    {"network: {publish: ['3001:80']}", "3000-3999"},
	"network.routes":                     {aRoute, "llm"},
	"network.routes.upstream":            {aRoute, "https://llm.example"},
	"network.routes.url_env":             {aRoute, "URL"},
	"network.routes.key_env":             {aRoute, "KEY"},
	"network.routes.header":              {aRoute, "X-Key"},
	"services":                           {"services: {db: {command: [db]}}", "db"},
	"services.image":                     {"services: {db: {image: 'postgres:17'}}", "postgres"},
	"services.env":                       {"services: {db: {command: [db], env: {EDITOR: }}}", "EDITOR"},
	"compose":                            {"compose: compose.yaml", "/**/compose.yaml"},
	"seccomp.allow":                      {"seccomp: {allow: [keyctl]}", "keyctl"},
	"identity.agent":                     {"identity: {agent: ada}", "a*"},
	"identity.memory":                    {"identity: {memory: [notes/a.md]}", "notes"},
	"identity.on_altering":               {"identity: {on_altering: notice}", "notice"},
	"identity.ephemeral":                 {"identity: {ephemeral: true}", "true"},
	"identity.parties":                   {aWebhook, "ops"},
	"identity.parties.name":              {aWebhook, "ops"},
	"identity.parties.key":               {aWebhook, aPublicKey},
	"identity.parties.notify.file":       {"identity: {parties: [{name: ops, notify: {file: /var/log/a}}]}", "/var/log"},
	"identity.parties.notify.command":    {"identity: {parties: [{name: ops, notify: {command: [logger]}}]}", "logger"},
	"identity.parties.notify.webhook":    {aWebhook, "hook.example"},
	"identity.parties.notify.secret_env": {aWebhook, "HOOK"},
}

func TestEveryKeyThatNeedsTrustCanBeBounded(t *testing.T) {
	d := newDesk(t)
	d.write("compose.yaml", "services: {db: {image: redis}}")
	for _, key := range specKeys() {
		if !key.needsTrust || key.section {
			continue
		}
		t.Run(key.name, func(t *testing.T) {
			d.t = t
			sample, known := trustedKeys[key.name]
			if !known {
				t.Fatal("list its values in permit_uses.go, and add a sample here")
			}
			r := d.workloads("w: {" + sample[0] + "}")
			d.manage("permit: {" + key.name + ": ['" + sample[1] + "']}")
			d.load(r)
			for _, closed := range []string{key.name, strings.Split(key.name, ".")[0]} {
				d.manage("permit: {" + closed + ": []}")
				d.refuses(r, "("+managedFile+":2)")
				d.refuses(r, ".yaml:")
				d.load(Request{File: d.write("plain.yaml", "version: 1\nworkloads: {w: {env: {EDITOR: vi}, guard: broker, git: {remote: none}}}")})
			}
		})
	}
}

func TestPermittedValues(t *testing.T) {
	for _, c := range []struct{ key, entries, permitted, refused string }{
		{"network.allow", "'*.a.example', B.example., 'c.example:443', '[::1]:8080'",
			"x.a.example x.y.a.example *.x.a.example *.a.example x.a.example:80 b.example:443 c.example:443 [::1]:8080",
			"a.example xa.example *.example x.a.example:22 *.b.example c.example c.example:80 [::1] b.example.evil.example"},
		{"network.allow", "'@go'", "proxy.golang.org storage.googleapis.com/proxy-golang-org-prod/**", "storage.googleapis.com storage.googleapis.com/**"},
		{"network.mode", "proxy", "proxy", "host"},
		{"network.publish", "80, 3000-3010", "80 3000 3010:22", "81 3011 22:3000"},
		{"network.routes.upstream", "'https://gw.example/llm', b.example", "https://gw.example/llm https://GW.example:443/llm/v1 http://b.example/x",
			"http://gw.example/llm https://gw.example/llm2 https://gw.example/llm/../x https://gw.example@evil.example/llm https://b.example:8443"},
		{"image", "postgres, 'redis:7*', 'ghcr.io/acme/*', '*.corp.example/*', 'localhost:5000/a'",
			"postgres:17 docker.io/library/postgres redis:7.2 ghcr.io/acme/a/b:1 eu.corp.example/a localhost:5000/a:1 postgres@sha256:" + strings.Repeat("a", 64),
			"evil/postgres evil.example/postgres postgres2 redis redis:6 ghcr.io/acme2/a evil.example/x.corp.example/a localhost:5001/a redis:7@sha256:" + strings.Repeat("a", 64)},
		{"mounts", "/nowhere/a, '/nowhere/b:rw', {source: /nowhere/*/c, writable: true}", "/nowhere/a:ro /nowhere/a/x:ro /nowhere/b/x:rw /nowhere/b:ro /nowhere/x/c:rw",
			"/nowhere/a:rw /nowhere/ab:ro /nowhere:ro /nowhere/a:ro:rw"},
		{"git.remote", "fetch", "none fetch", "push"},
		{"git.branches", "'agent/*', 'bot/**'", "agent/* agent/a-* agent/x bot/** bot/a/b", "main * ** agent/** agent/a/b {agent/a,main}"},
		{"unprotect", ".github, AGENTS.md", ".github/workflows .github/workflows/ci.yml **/AGENTS.md AGENTS.md", ".git **/CLAUDE.md .githooks"},
		{"credentials.allow", "'GET /v1/**'", "GET_/v1/a GET_/v1/**", "POST_/v1/a *_/v1/a GET_/**"},
		{"guard", "writes", "broker writes", "mounts"},
	} {
		m, err := managedOf("permit: {" + c.key + ": [" + c.entries + "]}")
		must(t, err)
		for want, values := range map[bool]string{true: c.permitted, false: c.refused} {
			for value := range strings.FieldsSeq(values) {
				if err := m.Permits(c.key, strings.ReplaceAll(value, "_", " "), Origin{}); (err == nil) != want {
					t.Errorf("%s %s under [%s]: %v", c.key, value, c.entries, err)
				}
			}
		}
	}
}

func TestABoundHoldsItsSiblings(t *testing.T) {
	const hosts = "permit: {network.allow: [good.example]}"
	for _, c := range []struct{ managed, workload, ownRight string }{
		{hosts, "network: {mode: host}", "network.mode: [host]"},
		{hosts, aRoute, "network.routes: ['https://llm.example']"},
		{hosts, "extends: codex, network: {routes: {openai: {upstream: 'https://llm.example'}}}", "network.routes.*.upstream: [llm.example]"},
		{hosts, aCredential, "credentials.hosts: [api.example]"},
		{hosts, aWebhook, "identity.parties.notify.webhook: [hook.example]"},
		{hosts, "mounts: [{source: proxy.sock}]", "mounts: [/]"},
		{hosts, "seccomp: {allow: [socket]}", "seccomp.allow: [socket]"},
		{"permit: {network.publish: []}", "network: {mode: host}", "network.mode: [host]"},
		{"permit: {credentials: [github]}", aRoute, "network.routes: [llm]"},
		{"permit: {credentials: [api], network.allow: []}", aCredential, "credentials.hosts: [api.example]"},
		{"permit: {secrets: []}", "env: {EDITOR: }", "env: [EDITOR]"},
		{"permit: {env: []}", "secrets: [{env: EDITOR}]", "secrets: [EDITOR]"},
		{"permit: {secrets: []}", "services: {db: {command: [db], env: {EDITOR: }}}", "services.env: [EDITOR]"},
		{"permit: {mounts: []}", "secrets: [{env: KEY, file: /usr/key}]", "secrets: [{file: /usr/key}]"},
		{"permit: {image: [debian]}", "services: {db: {image: redis}}", "services.image: [redis]"},
		{"permit: {image: [debian]}", "compose: compose.yaml", "services.image: [redis]"},
		{"permit: {undo.disabled: []}", "undo: {size: 1MiB}", "undo.size: [1GiB]"},
		{"permit: {undo.disabled: []}", "guard: mounts", "guard: [mounts]"},
		{"require: {undo.disabled: false}\npermit: {devices: []}", "undo: {age: 1s}", "undo.age: [1h]"},
		{"require: {protect: [a]}\npermit: {devices: []}", "guard: mounts", "guard: [mounts]"},
		{"require: {hide: [a]}\npermit: {devices: []}", "guard: writes", "guard: [writes]"},
		{"require: {protect: [a]}\npermit: {devices: []}", "git: {follow: all}", "git.follow: [all]"},
		{"require: {hide: [a]}\npermit: {devices: []}", "seccomp: {allow: [pidfd_getfd]}", "seccomp.allow: [pidfd_getfd]"},
	} {
		t.Run(c.workload, func(t *testing.T) {
			d := newDesk(t)
			d.write("compose.yaml", "services: {db: {image: redis}}")
			must(t, unix.Mknod(d.Dir+"/proxy.sock", unix.S_IFSOCK|0o600, 0))
			r := d.workloads("w: {" + c.workload + "}")
			d.manage(c.managed)
			d.refuses(r, "("+managedFile+":2)")
			// Another file cannot widen this one.
			d.manage(c.managed, "permit: {"+c.ownRight+"}")
			d.refuses(r, "("+managedFile+":2)")
			d.manage(strings.TrimSuffix(c.managed, "}") + ", " + c.ownRight + "}")
			d.load(r)
		})
	}
}

func TestWhatComesWithoutAPermit(t *testing.T) {
	d := newDesk(t)
	d.manage("require: {network.allow: [own.example], mounts: [{source: /usr/share}], env: {EDITOR: vi}}\npermit: {network.allow: [], mounts: [], expect: [], env: [], credentials: []}")
	p := d.load(Request{Workload: "claude-code"})
	same(t, p.Network.Allow[1].Name, "own.example")
	must(t, p.Managed.Permits("network.allow", "own.example", Origin{}))
	d.refuses(Request{Workload: "claude-code", AllowHosts: []string{"platform.claude.com:443"}}, "--allow-host: network.allow platform.claude.com:443 is refused")

	d.manage("permit: {credentials: [github], network.allow: []}")
	must(t, d.managed.Permits("credentials.hosts", "api.github.com:443", Origin{}))
	refused(t, d.managed.Permits("credentials.hosts", "github.evil.example:443", Origin{}), "permits nothing under network.allow")
	refused(t, d.managed.Permits("network.allow", "api.github.com:443", Origin{}), "permits nothing")
	d.refuses(d.workloads("w: {"+strings.Replace(aCredential, "api:", "github:", 1)+"}"), "github (with hosts or calls of its own) is refused")
}

func TestARemoteTakesAHostOrItsOwnPermit(t *testing.T) {
	for text, permitted := range map[string]bool{
		"permit: {network.allow: ['git.example:443']}":              true,
		"permit: {network.allow: [other.example]}":                  false,
		"permit: {network.allow: [], git.remote: [fetch]}":          true,
		"permit: {network.allow: []}\nrequire: {git.remote: fetch}": true,
		"require: {network.mode: none}":                             false,
	} {
		m, err := managedOf(text)
		must(t, err)
		if err := m.PermitsRemote("git.example", Origin{}); (err == nil) != permitted {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestLinksAndVariablesDoNotMoveAPermittedPath(t *testing.T) {
	d := newDesk(t)
	root := filepath.Dir(d.Dir)
	must(t, os.MkdirAll(root+"/data/sets", 0o755))
	must(t, os.Symlink(d.Home, root+"/data/out"))
	must(t, os.Symlink(d.Home, root+"/planted"))
	if os.Getuid() == 0 {
		must(t, os.Lchown(root+"/planted", 1, 1))
	}
	d.manage("permit: {mounts: [" + root + "/data, " + root + "/planted, ~/cache], workspace: [" + d.Dir + "]}")
	d.load(Request{Mounts: []string{root + "/data/sets"}})
	for _, path := range []string{root + "/data/out", root + "/planted", root + "/data/../home", "~/cache"} {
		d.refuses(Request{Mounts: []string{path}}, "--mount: mounts "+d.Home)
	}
	d.Dir = root + "/data"
	d.refuses(Request{}, "the current directory: workspace "+d.Dir+" is refused")
}

func TestAPolicyThatAProgramChangedIsCheckedAgain(t *testing.T) {
	d := newDesk(t)
	d.manage("require: {guard: broker, limits.pids: 9, mode: staged}\npermit: {network.allow: [], mounts: [], unprotect: [], env: [], expect: []}")
	for name, change := range map[string]func(*Policy){
		"guard":        func(p *Policy) { p.Guard = "none" },
		"limits.pids":  func(p *Policy) { p.Limits.Pids = -1 },
		"network.mode": func(p *Policy) { p.Network.Mode = HostNetwork },
		"network.allow": func(p *Policy) {
			p.Network.Allow = []Host{{Name: "a.example", Origin: Origin{Source: managedFile, Line: 2}}}
		},
		"mounts": func(p *Policy) {
			p.Mounts = []Mount{{Source: "/usr", Target: "/a", Origin: Origin{Source: DefaultSource}}}
		},
		"unprotect": func(p *Policy) { p.Protect, p.Managed = nil, nil },
		"expect":    func(p *Policy) { p.Expect = []Rule{{Pattern: ".", Origin: Origin{Source: "preset codex"}}} },
		"env":       func(p *Policy) { p.Env["EDITOR"] = "vi" },
	} {
		p := d.load(Request{})
		change(p)
		_, err := d.managed.Apply(p, d.Caller)
		refused(t, err, ": "+name+" ")
	}
	d.manage("require: {mode: staged, protect: [a], limits.pids: 9}")
	made := &Policy{Workspace: d.Dir, Mode: "other"}
	p, err := d.managed.Apply(made, d.Caller)
	must(t, err)
	same(t, []any{p.Mode, asked(p.Protect), p.Limits.Pids}, []any{Staged, []string{"a"}, int64(9)})
	same(t, made, &Policy{Workspace: d.Dir, Mode: "other"})
}

func TestAllowIsBoundedLikeAStart(t *testing.T) {
	d := newDesk(t)
	p := d.load(Request{})
	other := filepath.Dir(d.Dir) + "/other"
	must(t, os.MkdirAll(other+"/.git", 0o755))
	must(t, os.MkdirAll(other+"/config", 0o755))
	for _, c := range []struct {
		managed string
		change  Change
	}{
		{"permit: {network.allow: [b.example]}", Change{Hosts: []string{"a.example"}}},
		{"require: {network.mode: none}", Change{Hosts: []string{"a.example"}}},
		{"permit: {network.mode: []}", Change{Credentials: []string{"npm"}}},
		{"permit: {credentials: [github]}", Change{Credentials: []string{"npm"}}},
		{"permit: {mounts: [/usr]}", Change{Mounts: []string{"/usr/share:rw"}}},
		{"require: {hide: [/usr/share]}", Change{Mounts: []string{"/usr/share"}}},
		{"require: {hide: [config/key]}", Change{Mounts: []string{other + "/config"}}},
		{"permit: {network.publish: []}", Change{Ports: []string{"3000"}}},
		{"permit: {git.remote: [fetch]}", Change{PushBranches: []string{"a"}}},
		{"require: {git.remote: none}", Change{Remote: "fetch"}},
		{"require: {git.branches: [b]}", Change{PushBranches: []string{"a"}}},
		{"require: {git.sign: false}", Change{Sign: true}},
	} {
		d.manage("require: {mode: staged, protect: [a], limits.pids: 9}")
		_, err := p.Allow(c.change, d.Caller)
		must(t, err)
		d.manage(c.managed)
		_, err = p.Allow(c.change, d.Caller)
		refused(t, err, "("+managedFile+":2)")
	}
}
