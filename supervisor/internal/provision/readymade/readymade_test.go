package readymade

import (
	"context"
	"encoding/base64"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// machine has files by their paths, which begin with home/, work/ or etc/, and variables by "$NAME".
// In a value, ROOT stands for the directory of those three.
type machine map[string]string

func (m machine) planner(t *testing.T, c policy.Credential) *planner {
	t.Helper()
	root := t.TempDir()
	for _, name := range append(slices.Collect(maps.Keys(m)), "work/file") {
		if path := filepath.Join(root, name); name[0] == '$' {
			continue
		} else if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, []byte(m[name]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	lookup := func(name string) (string, bool) {
		if name == "GIT_CONFIG_NOSYSTEM" {
			return "1", true
		}
		value, set := m["$"+name]
		return strings.ReplaceAll(value, "ROOT", root), set
	}
	p := newPlanner(kit.Site{
		Policy: &policy.Policy{Workspace: root + "/work"},
		Caller: policy.Caller{Home: root + "/home", StateDir: root + "/state", LookupEnv: lookup},
	}, c)
	p.etc = root + "/etc"
	return p
}

// withRemotes adds a repository. Each remote is "NAME URL".
func (m machine) withRemotes(remotes ...string) machine {
	m["work/.git/HEAD"], m["work/.git/objects/keep"], m["work/.git/refs/keep"] = "ref: refs/heads/main\n", "", ""
	for _, remote := range remotes {
		name, address, _ := strings.Cut(remote, " ")
		m["work/.git/config"] += "[remote \"" + name + "\"]\nurl = " + address + "\n"
	}
	return m
}

// describe lists the hosts that get keys as HOST=VALUE, and then the unit's variables and files,
// with each dummy as <VALUE>. It fails if the unit would get a real value.
func describe(t *testing.T, k kit.Kit) string {
	t.Helper()
	given := []string{}
	for _, name := range slices.Sorted(maps.Keys(k.Env)) {
		given = append(given, name+"="+k.Env[name])
	}
	for _, path := range slices.Sorted(maps.Keys(k.Files)) {
		for line := range strings.Lines(string(k.Files[path])) {
			if before, encoded, ok := strings.Cut(line, "_auth="); ok {
				decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
				line = before + "_auth=" + string(decoded)
			}
			given = append(given, strings.TrimSpace(line))
		}
	}
	var hosts, dummies []string
	unit := strings.Join(given, "\n")
	for _, api := range k.APIs {
		site := api.Sites[0].Name + ":" + strconv.Itoa(int(api.Sites[0].Port))
		if len(api.Keys) == 0 {
			hosts = append(hosts, site+" has no key")
		}
		for _, key := range api.Keys {
			value, err := key.Value(context.Background())
			if err != nil {
				value = err.Error()
			} else if strings.Contains(unit, value) {
				t.Errorf("the unit gets %q", value)
			}
			hosts = append(hosts, site+"="+value)
			dummies = append(dummies, key.(interface{ Dummy() string }).Dummy(), "<"+value+">")
		}
	}
	return strings.Join(slices.Concat(hosts, []string{strings.NewReplacer(dummies...).Replace(unit)}, k.Notes), "\n") + "\n"
}

type planCase struct {
	machine machine
	// want has parts of the description or of the error. One that begins with "!" must be absent.
	want []string
}

func wantPlans(t *testing.T, c policy.Credential, cases map[string]planCase) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			k, err := test.machine.planner(t, c).plan()
			got := describe(t, k)
			if err != nil {
				got = "error: " + err.Error()
			}
			for _, want := range test.want {
				if part, absent := strings.CutPrefix(want, "!"); strings.Contains(got, part) == absent {
					t.Errorf("want %q in:\n%s", want, got)
				}
			}
		})
	}
}

// wantCalls has, for each "METHOD URL", whether some API of the kit passes it.
func wantCalls(t *testing.T, m machine, c policy.Credential, calls map[string]bool) {
	t.Helper()
	k, err := m.planner(t, c).plan()
	if err != nil {
		t.Fatal(err)
	}
	for call, want := range calls {
		method, address, _ := strings.Cut(call, " ")
		r := httptest.NewRequest(method, "https://"+address, nil)
		passes := slices.ContainsFunc(k.APIs, func(api egress.API) bool {
			return api.Sites[0].Name == r.Host && api.Judge(&egress.Request{Method: method, URL: r.URL, Header: r.Header}) == nil
		})
		if passes != want {
			t.Errorf("%s: passes is %v", call, passes)
		}
	}
}

func TestGitHubSettings(t *testing.T) {
	const origin, hosts = "origin git@github.com:me/app.git", "home/.config/gh/hosts.yml"
	wantPlans(t, policy.Credential{Name: "github"}, map[string]planCase{
		"variable": {machine{"$GITHUB_TOKEN": "K-1", hosts: "github.com: {oauth_token: K-2}"}.withRemotes(origin), []string{"api.github.com:443=K-1", "!K-2"}},
		"file":     {machine{hosts: "\ufeffgithub.com:\r\n  oauth_token: K-2\r\n"}.withRemotes(origin), []string{"api.github.com:443=K-2", "GH_TOKEN=<K-2>", "oauth_token: <K-2>"}},
		"keyring":  {machine{hosts: "github.com:\n  user: me\n  users:\n    me:\n"}.withRemotes(origin), []string{"api.github.com:443=its command gh failed"}},
		"none":     {machine{}.withRemotes(origin), []string{"error: there is no token for github.com"}},
		"broken":   {machine{hosts: "github.com: {oauth_token: K-2"}.withRemotes(origin), []string{"hosts.yml:1: this is not valid YAML", "!K-2"}},
		"unknown server": {
			machine{"$GH_TOKEN": "K-1", "$GH_ENTERPRISE_TOKEN": "K-2"}.withRemotes("origin https://else.test/me/app"), []string{"error: no remote is on a server", "GH_HOST"},
		},
		"enterprise": {
			machine{"$GH_TOKEN": "K-1", "$GH_ENTERPRISE_TOKEN": "K-2", "$GH_HOST": "ghe.test:8443"}.withRemotes("origin ssh://git@ghe.test:22/me/app"), []string{"ghe.test:8443=K-2", "!K-1"},
		},
		"tenant": {machine{"$GH_TOKEN": "K-1", "$GH_HOST": "acme.ghe.com"}.withRemotes("origin acme@acme.ghe.com:me/app"), []string{"api.acme.ghe.com:443=K-1"}},
		"insteadOf": {
			machine{"$GH_TOKEN": "K-1", "home/.gitconfig": "[url \"ssh://git@ssh.github.com:443/\"]\ninsteadOf = gh:\n"}.withRemotes("origin gh:me/app"), []string{"api.github.com:443=K-1"},
		},
		"alias": {
			machine{"$GH_TOKEN": "K-1", "home/.ssh/config": "Host a\nHostName else.test\nMatch exec x\nHostName else.test\nHost *\nInclude d/*\n", "home/.ssh/d/1": "host w* !wrong\n\tHostname=\"github.com\" # mine\n"}.withRemotes("origin work:me/app"),
			[]string{"api.github.com:443=K-1", "Host work\nHostName github.com"},
		},
		"a unit's remote":      {machine{"$GH_TOKEN": "K-1"}.withRemotes(origin + "\nskipFetchAll = true"), []string{"no remote of yours"}},
		"a unit's settings":    {machine{"$GH_CONFIG_DIR": "ROOT/work", "work/hosts.yml": "else.test:"}.withRemotes(origin), []string{"error: a unit can change"}},
		"a pattern for a name": {machine{"$GH_TOKEN": "K-1"}.withRemotes("origin https://github.com/me/*"), []string{"no remote of yours"}},
		"no repository":        {machine{"$GH_TOKEN": "K-1"}, []string{"in no git repository"}},
	})
	own := policy.Credential{Name: "github", From: policy.Source{Env: "MINE"}, Env: "DUMMY", Allow: []policy.Call{{Method: "POST", Path: "/repos/me/app/issues"}}}
	m := machine{"$GH_TOKEN": "K-1", "$MINE": "K-2"}.withRemotes("friend https://github.com/friend/app", origin, "upstream https://me:pw@github.com/acme/app/", "lab git@gitlab.com:x/y")
	wantPlans(t, own, map[string]planCase{"from": {m, []string{"api.github.com:443=K-2", "DUMMY=<K-2>", "!K-1"}}})
	wantCalls(t, m, own, map[string]bool{
		"GET api.github.com/repos/me/app": true, "GET api.github.com/repos/acme/app": true, "POST api.github.com/repos/me/app/issues": true,
		"GET api.github.com/repos/friend/app": false, "GET api.github.com/repos/x/y": false,
	})
}

func TestGitLabSettings(t *testing.T) {
	const origin, config = "origin git@lab.test:a/b/c.git", "home/.config/glab-cli/config.yml"
	gitlab := policy.Credential{Name: "gitlab"}
	wantPlans(t, gitlab, map[string]planCase{
		"public":         {machine{"$GITLAB_TOKEN": "K-1"}.withRemotes("origin git@gitlab.com:a/b"), []string{"gitlab.com:443=K-1", "GITLAB_TOKEN=<K-1>", `token: "<K-1>"`}},
		"named":          {machine{"$GITLAB_TOKEN": "K-1", "$GITLAB_HOST": "http://lab.test:8080/"}.withRemotes(origin), []string{"lab.test:8080=K-1", `api_protocol: "http"`}},
		"another's":      {machine{"$GITLAB_TOKEN": "K-1", "$GITLAB_HOST": "lab.test"}.withRemotes("origin git@gitlab.com:a/b"), []string{"no token for gitlab.com"}},
		"unknown server": {machine{"$GITLAB_TOKEN": "K-1"}.withRemotes(origin), []string{"error: no remote is on a server"}},
		"file":           {machine{config: "hosts:\n  gitlab.com:\n    token:\n  web.test:\n    token: K-2\n    ssh_host: lab.test\n    api_host: api.test\n"}.withRemotes(origin), []string{"api.test:443=K-2"}},
		"tagged":         {machine{config: "hosts:\n  lab.test:\n    token: !!null K-2\n"}.withRemotes(origin), []string{"lab.test:443=K-2"}},
		"keyring":        {machine{config: "hosts: {lab.test: {use_keyring: true}}"}.withRemotes(origin), []string{"its command glab failed"}},
		"browser":        {machine{config: "hosts: {lab.test: {token: K-2, is_oauth2: \"true\"}}"}.withRemotes(origin), []string{"its command sh failed"}},
	})
	wantCalls(t, machine{"$GITLAB_TOKEN": "K-1", "$GITLAB_HOST": "https://lab.test/git"}.withRemotes("origin https://lab.test/git/a/b/c"), gitlab, map[string]bool{
		"GET lab.test/git/api/v4/projects/a%2Fb%2Fc": true, "GET lab.test/git/api/v4/projects/a%2Fb": false,
	})
}

func TestNPMSettings(t *testing.T) {
	const rc, project = "home/.npmrc", "work/.npmrc"
	wantPlans(t, policy.Credential{Name: "npm"}, map[string]planCase{
		"none": {machine{}, []string{"registry.npmjs.org:443 has no key", "registry.yarnpkg.com:443 has no key", "cafile=/", "!registry="}},
		"token": {
			machine{rc: "\ufeff; mine\r\nregistry = \"https://a.test/npm\"\r\n//a.test/npm/:_authToken = K-1 ; note\r\n[x]\r\nregistry=https://b.test\r\n"},
			[]string{"a.test:443=K-1", "registry=https://a.test/npm/\n", "//a.test/npm/:_authToken=<K-1>", "!npmjs", "!b.test"},
		},
		"logins": {
			machine{rc: "//a.test/:_auth=bWU6Sy0x\n//b.test:8443/x/:username=me\n//b.test:8443/x/:_password=\"Sy0y\"\n@c:registry=http://me:K%2D3@c.test\n"},
			[]string{"//a.test/:_auth=me:<K-1>", "b.test:8443=K-2", "c.test:80=K-3", "@c:registry=http://c.test/\n", "//c.test/:_auth=me:<K-3>"},
		},
		"variables": {
			machine{"$A": "K-1", "$NPM_CONFIG_REGISTRY": "https://a.test", rc: "REGISTRY=https://old.test\nregistry=https://old.test\n//a.test/:_authToken=${A}\n//b.test/:_authToken=${B}\n//c.test/:_authToken=${C?}"},
			[]string{"a.test:443=K-1", "!old.test", "!b.test:443", "needs B, which is not set", "!c.test"},
		},
		"system and yarn": {
			machine{"etc/npmrc": "@a:registry=https://a.test", "home/.yarnrc.yml": "npmScopes:\n  b: {npmRegistryServer: 'https://b.test', npmAuthToken: '${B:-K-2}'}\n"},
			[]string{"a.test:443 has no key", "b.test:443=K-2", `"//b.test": {npmAlwaysAuth: true, npmAuthToken: "<K-2>"}`},
		},
		"yarn's name for the registry": {machine{rc: "//registry.npmjs.org/:_authToken=K-1"}, []string{"registry.yarnpkg.com:443=K-1"}},
		"a key without a place":        {machine{rc: "_auth=bWU6Sy0x", project: "registry=https://else.test"}, []string{"!K-1", "!else.test"}},
		"in a script":                  {machine{"$npm_execpath": "x", "$npm_config_registry": "https://else.test", rc: "_authToken=K-1"}, []string{"!K-1", "!else.test"}},
		"the project's variable": {
			machine{"$CI_TOKEN": "K-2", rc: "//a.test/:_authToken=K-1", project: "//a.test/x/:_authToken=${CI_TOKEN}\n//a.test/y/:_authToken=${PATH}"}, []string{"CI_TOKEN=<K-1>", "!K-2", "!PATH"},
		},
		"NPM_TOKEN": {machine{"$NPM_TOKEN": "K-1", project: "//registry.npmjs.org/:_authToken=${NPM_TOKEN}"}, []string{"registry.npmjs.org:443=K-1", "NPM_TOKEN=<K-1>"}},
		"NPM_TOKEN for the project's host": {
			machine{"$NPM_TOKEN": "K-1", project: "registry=https://else.test\n//else.test/:_authToken=${NPM_TOKEN}"}, []string{"!K-1", "!else.test:443", "wants a key for else.test"},
		},
		"the project's other variable": {machine{"$AWS_KEY": "K-1", project: "//registry.npmjs.org/:_authToken=${AWS_KEY}"}, []string{"!K-1"}},
		"a unit's settings":            {machine{"$NPM_CONFIG_USERCONFIG": "ROOT/work/.npmrc", project: ""}, []string{"error: a unit can change"}},
		"malformed":                    {machine{rc: "registry=https://me:K/1@a.test"}, []string{"error: the setting registry", "!K/1"}},
		"a wildcard":                   {machine{rc: "//*.test/:_authToken=K-1"}, []string{"error: the setting //*.test/"}},
	})
	wantPlans(t, policy.Credential{Name: "npm", From: policy.Source{Env: "MINE"}, Env: "DUMMY"}, map[string]planCase{
		"from":            {machine{"$MINE": "K-2"}, []string{"registry.npmjs.org:443=K-2", "DUMMY=<K-2>"}},
		"from, one host":  {machine{"$MINE": "K-2", rc: "@a:registry=https://a.test\n//a.test/:_authToken=K-1"}, []string{"a.test:443=K-2", "registry.npmjs.org:443 has no key", "!K-1"}},
		"from, two hosts": {machine{rc: "@a:registry=https://a.test\n@b:registry=https://b.test"}, []string{"several hosts"}},
	})
}

func TestNPMCalls(t *testing.T) {
	settings := "//registry.npmjs.org/:_authToken=K-1\n//lab.test/api/v4/:_authToken=K-2\n@h:registry=https://npm.pkg.github.com/h\n//wide.test/:_authToken=K-3"
	calls := map[string]bool{
		"GET lab.test/api/v4/packages/npm/@a%2fb": true, "GET lab.test/api/v4/projects/7/packages/npm/@a/b/-/@a/b-1.0.0.tgz": true,
		"GET lab.test/api/v4/projects": false, "GET lab.test/api/v4/projects/7": false, "PUT lab.test/api/v4/projects/7/packages/npm/@a%2fb": false,
		"GET wide.test/artifactory/api/npm/all/a": true, "GET wide.test/api/graphql": false, "GET wide.test/a/b/-/archive/main/b.tgz": false,
		"GET npm.pkg.github.com/download/@h/a/1.0.0/abc": true, "GET pkg-npm.githubusercontent.com/x": true, "PUT pkg-npm.githubusercontent.com/x": false,
	}
	for call, passes := range map[string]bool{
		"GET /a": true, "GET /@a%2fb": true, "GET /@a/b/1.0.0": true, "GET /a/latest": true, "GET /a/-/a-1.0.0.tgz": true, "GET /@a/b/-/b-1.0.0.tgz": true,
		"GET /@a%2fb/-/b-1.0.0.tgz": true, "POST /-/npm/v1/security/advisories/bulk": true,
		"PUT /a": false, "DELETE /a/-rev/1": false, "PUT /-/package/a/dist-tags/latest": false, "GET /-/npm/v1/tokens": false, "POST /-/npm/v1/tokens": false,
		"GET /-%2fnpm%2fv1%2ftokens": false, "GET /-/npm/v1/user": false, "GET /-/org/a/user": false, "POST /-/v1/login": false,
	} {
		calls[strings.Replace(call, " ", " registry.npmjs.org", 1)] = passes
	}
	wantCalls(t, machine{"home/.npmrc": settings}, policy.Credential{Name: "npm"}, calls)
}

func TestAnUnsetVariableStandsForTheKey(t *testing.T) {
	key := &aliased{keys.Fixed("npm", "dummy", "K-1"), []string{"${NPM_TOKEN}"}}
	for text, want := range map[string]string{"Bearer ${NPM_TOKEN}": "${NPM_TOKEN}", "Bearer dummy": "dummy", "Bearer ${OTHER}": ""} {
		if got := key.Find(text); got != want {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestPyPISettings(t *testing.T) {
	const conf, uv, netrc = "home/.config/pip/pip.conf", "home/.config/uv/uv.toml", "home/.netrc"
	wantPlans(t, policy.Credential{Name: "pypi"}, map[string]planCase{
		"none": {machine{netrc: "default login me password K-1\nmachine pypi.org login me password K-2"}, []string{"pypi.org:443 has no key", "files.pythonhosted.org:443 has no key", "cert = /", "!K-"}},
		"pip": {
			machine{"etc/pip.conf": "[global]\nindex-url = https://old.test\n", conf: "\ufeff# mine\r\n[install]\r\nINDEX_URL: https://me:K%2D1@a.test/simple\r\nextra-index-url =\r\n  http://b.test:81/simple\r\n\r\n  https://K-2-is-a-long-token@c.test/\r\n[freeze]\r\nindex-url = https://old.test\r\n"},
			[]string{"a.test:443=K-1", "machine a.test login me password <K-1>", "index-url = https://a.test/simple\n", "http://b.test:81/simple https://<K-2-is-a-long-token>:@c.test/", "trusted-host = b.test:81", "!old.test", "!pypi.org"},
		},
		"netrc": {
			machine{"$PIP_INDEX_URL": "https://a.test/simple", netrc: "# a.test\nmacdef x\nmachine a.test password no\n\nmachine b.test login machine stray password K-2\nmachine a.test\n login me\n password \"K 1\\\"\"\ndefault password K-3"},
			[]string{`a.test:443=K 1"`, "!K-2", "!K-3"},
		},
		"two logins on a host": {machine{"$PIP_EXTRA_INDEX_URL": "https://x:K-1@a.test/1/simple https://y:K-2@a.test/2/simple"}, []string{"https://x:<K-1>@a.test/1/simple https://y:<K-2>@a.test/2/simple", "pypi.org:443"}},
		"uv": {
			machine{"$UV_INDEX": "b=https://b.test/simple", "$UV_INDEX_MY_A_USERNAME": "me", "$UV_INDEX_MY_A_PASSWORD": "K-1", uv: "index-strategy = 'first-index'\n[[index]]\nname = 'my-a'\nurl = 'https://a.test/simple'\ndefault = true\n"},
			[]string{"a.test:443=K-1", "name = 'b'\nurl = 'https://b.test/simple'", "url = 'https://a.test/simple'\ndefault = true", "first-index", "!pypi.org"},
		},
		"the project's": {
			machine{"$UV_INDEX_A_PASSWORD": "K-1", netrc: "machine a.test login me password K-2", "work/uv.toml": "[[index]]\nname = 'a'\nurl = 'https://a.test'", "work/pip.conf": "[global]\nindex-url = https://a.test"},
			[]string{"!a.test", "!K-"},
		},
		"turned off":        {machine{"$PIP_CONFIG_FILE": os.DevNull, conf: "[global]\nindex-url = https://a.test"}, []string{"!a.test", "pypi.org"}},
		"a keyring's":       {machine{"$PIP_INDEX_URL": "https://me@a.test/simple"}, []string{"no password for a.test"}},
		"a unit's settings": {machine{"$PIP_CONFIG_FILE": "ROOT/work/file"}, []string{"error: a unit can change"}},
		"no section":        {machine{conf: "\nindex-url = https://me:K-1@a.test"}, []string{"pip.conf:2: this is neither", "!K-1"}},
		"broken TOML":       {machine{uv: "index-url = https://me:K-1@a.test"}, []string{"uv.toml:1: this is not valid TOML", "!K-1"}},
	})
	wantPlans(t, policy.Credential{Name: "pypi", From: policy.Source{Env: "MINE"}}, map[string]planCase{
		"from": {machine{"$MINE": "K-1", "$PIP_EXTRA_INDEX_URL": "https://aws@a.test/simple"}, []string{"machine a.test login aws password <K-1>", "pypi.org:443 has no key"}},
	})
}

func TestPyPICalls(t *testing.T) {
	indexes := "https://me:K-1@a.test/repository/py/simple/ https://me:K-2@lab.test/api/v4/groups/3/-/packages/pypi/simple https://me:K-3@b.test/pypi/py/simple"
	wantCalls(t, machine{"$PIP_EXTRA_INDEX_URL": indexes}, policy.Credential{Name: "pypi"}, map[string]bool{
		"GET pypi.org/simple/a/": true, "GET pypi.org/pypi/a/json": true, "POST pypi.org/legacy/": false, "GET pypi.org/manage/account/": false,
		"GET files.pythonhosted.org/packages/a.whl": true, "PUT files.pythonhosted.org/packages/a.whl": false,
		"GET a.test/repository/py/simple/a/": true, "HEAD a.test/repository/py/packages/a/1/a-1.whl": true, "GET a.test/repository/py/packages/a-1.whl.metadata": true,
		"POST a.test/repository/py/": false, "GET a.test/repository/backups/all.zip": false, "GET a.test/repository/py/../backups/all.zip": false,
		"GET lab.test/api/v4/projects/7/packages/pypi/files/ab/a-1.tar.gz": true, "GET lab.test/api/v4/projects/7/repository/archive.tar.gz": false,
		"GET b.test/pypi/py/simple/a/1/a-1.tar.gz": true,
	})
}

func TestTheUsersAuthoritiesAreTrusted(t *testing.T) {
	m := machine{
		"home/ca.pem": "PEM", "home/.npmrc": "cafile=~/ca.pem", "home/.pip/pip.conf": "[global]\ncert = ~/ca.pem",
		"home/.config/glab-cli/config.yml": "hosts: {lab.test: {token: K-1, ca_cert: ~/ca.pem}}",
	}.withRemotes("origin git@lab.test:a/b")
	for _, name := range []string{"npm", "pypi", "gitlab"} {
		if k, err := m.planner(t, policy.Credential{Name: name}).plan(); err != nil || string(k.APIs[len(k.APIs)-1].Authorities) != "PEM\n" {
			t.Errorf("%s: got %+v, %v", name, k.APIs, err)
		}
	}
}

func TestLacked(t *testing.T) {
	npmjs, pypi := Signs{Blocked: []string{"registry.npmjs.org"}}, Signs{Blocked: []string{"pypi.org"}}
	scoped := "@corp:registry=https://a.test\n//a.test/:_authToken=K-1"
	for name, c := range map[string]struct {
		machine machine
		signs   Signs
		want    string
	}{
		"nothing failed":           {machine{"home/.npmrc": "registry=https://a.test", "$PIP_INDEX_URL": "https://a.test"}.withRemotes("origin git@github.com:a/b"), Signs{Output: "added 1 package"}, ""},
		"public npm":               {machine{"home/.npmrc": "//registry.npmjs.org/:_authToken=K-1"}, npmjs, ""},
		"private at npm":           {machine{"home/.npmrc": "//registry.npmjs.org/:_authToken=K-1"}, Signs{Output: "npm error code E404\nGET https://registry.npmjs.org/@a%2fb"}, "npm"},
		"a mirror":                 {machine{"home/.npmrc": "registry=https://a.test"}, npmjs, "npm"},
		"a scope that is used":     {machine{"home/.npmrc": scoped, "work/package.json": `{"dependencies":{"@corp/a":"1"}}`}, npmjs, "npm"},
		"a scope that is not used": {machine{"home/.npmrc": scoped}, npmjs, ""},
		"the registry's host":      {machine{"home/.npmrc": scoped}, Signs{Blocked: []string{"a.test"}}, "npm"},
		"git's host":               {machine{"home/.npmrc": scoped}.withRemotes("origin git@a.test:a/b"), Signs{Blocked: []string{"a.test"}}, ""},
		"another host":             {machine{"home/.npmrc": scoped, "$PIP_INDEX_URL": "https://a.test"}, Signs{Blocked: []string{"else.test"}}, ""},
		"public PyPI":              {machine{}, pypi, ""},
		"private index":            {machine{"$PIP_INDEX_URL": "https://a.test"}, pypi, "pypi"},
		"gh":                       {machine{}.withRemotes("origin git@github.com:a/b"), Signs{Ran: []string{"gh"}}, "github"},
		"gh, for another forge":    {machine{}.withRemotes("origin git@gitlab.com:a/b"), Signs{Ran: []string{"gh"}}, ""},
		"glab":                     {machine{}.withRemotes("origin git@gitlab.com:a/b"), Signs{Ran: []string{"glab"}}, "gitlab"},
		"a push to GitLab":         {machine{}.withRemotes("origin git@gitlab.com:a/b"), Signs{Blocked: []string{"gitlab.com"}}, ""},
	} {
		p := c.machine.planner(t, policy.Credential{})
		lines := p.lacked(c.signs, func(string) bool { return false })
		if _, got, _ := strings.Cut(strings.Join(lines, "\n"), "--credential "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if lines := p.lacked(c.signs, func(string) bool { return true }); lines != nil {
			t.Errorf("%s: the unit had it, and yet: %q", name, lines)
		}
	}
}
