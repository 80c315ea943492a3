package toolsettings

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/images"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// secret is in each credential of these tests. It is short and plain, so only its place gives it away.
const secret = "plumtree"

// machine has files by their paths, "~/NAME" or "/NAME", and variables by "$NAME". In a value, ROOT stands for its top.
type machine map[string]string

func (m machine) planner(t *testing.T, given kit.Kit) *planner {
	t.Helper()
	root := t.TempDir()
	var variables []string
	for name, content := range m {
		if variable, ok := strings.CutPrefix(name, "$"); ok {
			variables = append(variables, variable)
			continue
		}
		path := filepath.Join(root, strings.Replace(name, "~", "home", 1))
		rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Must(t, os.WriteFile(path, []byte(strings.ReplaceAll(content, "ROOT", root)), 0o600))
	}
	lookup := func(name string) (string, bool) {
		value, set := m["$"+name]
		return strings.ReplaceAll(value, "ROOT", root), set
	}
	p := newPlanner(kit.Site{
		Policy: &policy.Policy{Image: policy.HostImage, Workspace: root + "/work"},
		Caller: policy.Caller{Home: root + "/home", LookupEnv: lookup},
		Unit:   state.Unit{Dir: root + "/unit"},
	}, given)
	p.root, p.variables = root, variables
	return p
}

// describe gives all that the unit gets, and then all that the user is told.
func describe(p *planner) string {
	k := p.plan()
	var all []string
	for _, path := range slices.Sorted(maps.Keys(k.Files)) {
		all = append(all, strings.Replace(path, policy.UnitHome, "~", 1)+":\n"+string(k.Files[path]))
	}
	for _, m := range k.Mounts {
		all = append(all, "mounted "+m.Target+":\n"+string(p.made[m.Source]))
	}
	for _, name := range slices.Sorted(maps.Keys(k.Env)) {
		all = append(all, "$"+name+"="+k.Env[name])
	}
	return strings.ReplaceAll(strings.Join(slices.Concat(all, []string{k.Notice()}, k.Details()), "\n")+"\n", p.root, "ROOT")
}

// quiet asks that there be no notice.
const quiet = "!not as on the host"

// want checks for parts of a description. One that begins with "!" must be absent, as must the secret.
func want(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range append(parts, "!"+secret) {
		if absent, negated := strings.CutPrefix(part, "!"); strings.Contains(got, absent) == negated {
			t.Errorf("want %q in:\n%s", part, got)
		}
	}
}

var cases = map[string]struct {
	machine machine
	want    []string
}{
	"nothing": {machine{}, []string{quiet, "!~/"}},
	"npm": {machine{"~/.npmrc": `ignore-scripts=true
@corp:registry=https://npm.corp.test/a/
@private:registry=https://me:plumtree@other.test/
//npm.corp.test/a/:_authToken=plumtree
//npm.corp.test/a/:_password=${PW}
; _auth=plumtree
plumtree
min-release-age=7
omit[]=dev
omit[]=peer
prefix=ROOT/home/.npm-global
https-proxy=http://me:plumtree@proxy.test:3128
sass_binary_site=${MIRROR}/sass
strict-ssl
`, "$PW": secret, "$MIRROR": "https://mirror.test"}, []string{
		quiet, "\nignore-scripts=true\n", "\n@corp:registry=https://npm.corp.test/a/\n", "@private:registry=https://other.test/\n", "min-release-age=7",
		"omit[]=dev\nomit[]=peer", "!prefix=", "!proxy=", "sass_binary_site=https://mirror.test/sass", "strict-ssl=true", "without _authToken",
	}},
	"a key of the user's own": {machine{"~/.npmrc": "deploy=plumtree\nfund=false\n"}, []string{"fund=false", "not as on the host: ~/.npmrc;", "deploy is left out"}},
	"a token in an address": {
		machine{"~/.npmrc": "@a:registry=https://a.test/Xy7plumtreeK2m9Q/npm/\n@b:registry=https://b.test/${NPM_TOKEN}/\n", "$NPM_TOKEN": secret},
		[]string{"@a:registry=https://a.test/\n", "@b:registry=https://b.test/\n", "not as on the host: ~/.npmrc;"},
	},
	"a registry on the host": {machine{"~/.npmrc": "registry=http://localhost:4873/"}, []string{"registry=http://localhost:4873/", "--allow-host localhost:4873"}},
	"moved files": {
		machine{"/x/rc": "ignore-scripts=true", "~/.npmrc": "fund=false", "$npm_config_userconfig": "ROOT/x/rc", "$XDG_CONFIG_HOME": "ROOT/x", "/x/uv/uv.toml": "offline = true"},
		[]string{quiet, "~/.npmrc:\nignore-scripts=true\n", "!fund", "!$npm", "~/.config/uv/uv.toml:\noffline = true"},
	},
	"variables": {machine{
		"$npm_config_ignore_scripts": "true", "$NPM_CONFIG__AUTH": secret, "$PIP_INDEX_URL": "https://me:plumtree@a.test/simple", "$UV_INDEX_A_PASSWORD": secret,
		"$UV_EXCLUDE_NEWER": "2026-01-01", "$CARGO_REGISTRIES_A_TOKEN": secret, "$CARGO_HOME": "ROOT/c", "$GOPROXY": "https://me:plumtree@a.test,direct",
		"$GOPRIVATE": "a.test/*", "$BUNDLE_GEMS__A__TEST": "me:plumtree", "$BUNDLE_FROZEN": "true", "$YARN_ENABLE_SCRIPTS": "0", "$POETRY_PYPI_TOKEN_A": secret,
	}, []string{
		quiet, "$npm_config_ignore_scripts=true", "$PIP_INDEX_URL=https://a.test/simple", "$UV_EXCLUDE_NEWER=2026-01-01", "!$CARGO", "$GOPROXY=https://a.test,direct",
		"$GOPRIVATE=a.test/*", "$BUNDLE_FROZEN=true", "$YARN_ENABLE_SCRIPTS=0",
	}},
	"options with a password": {machine{"$MAVEN_OPTS": "-Xmx1g -Ddb.password=plumtree", "$GRADLE_OPTS": "-Xmx1g"}, []string{"not as on the host: MAVEN_OPTS;", "$GRADLE_OPTS=-Xmx1g"}},
	"pnpm": {
		machine{"~/.config/pnpm/config.yaml": "minimumReleaseAge: 1440\nstoreDir: /x\nallowBuilds: {esbuild: true, monkey: false}\n_auth:\n  a.test: {x: plumtree}\n"},
		[]string{quiet, "minimumReleaseAge: 1440", "esbuild: true", "monkey: false", "!/x"},
	},
	"yarn": {machine{
		"~/.yarnrc":     "# yarn\n\"--install.ignore-scripts\" true\n\"@a:registry\" \"https://a.test\"\n\"//a.test/:_authToken\" plumtree\nlastUpdateCheck 1700000000\nusername me\n",
		"~/.yarnrc.yml": "enableScripts: false\nnpmScopes:\n  a: {npmRegistryServer: 'https://a.test', npmAuthToken: plumtree, npmAlwaysAuth: true}\nnpmAuthIdent: me:plumtree\n",
	}, []string{quiet, `"--install.ignore-scripts" true`, `"@a:registry" "https://a.test"`, "enableScripts: false", "npmRegistryServer: https://a.test", "!npmAlwaysAuth:"}},
	"bun": {
		machine{"~/.bunfig.toml": "[install]\nminimumReleaseAge = 86400\n[install.scopes]\na = {url = 'https://a.test/', token = 'plumtree'}\nb = 'https://me:plumtree@b.test/'\n"},
		[]string{quiet, "minimumReleaseAge = 86400", "url = 'https://a.test/'", "b = 'https://b.test/'"},
	},
	"pip": {machine{
		"/etc/pip.conf":          "[global]\ntimeout = 5\nrequire-virtualenv = false\n",
		"~/.config/pip/pip.conf": "[global]\nrequire-virtualenv = true\nextra-index-url =\n  https://me:plumtree@a.test/simple\n  https://b.test/simple\n[install]\nonly-binary = :all:\n",
	}, []string{quiet, "timeout = 5", "require-virtualenv = true", "https://a.test/simple\n    https://b.test/simple", "[install]\nonly-binary = :all:"}},
	"a file that a setting names": {
		machine{"~/.pip/pip.conf": "[install]\nconstraint = ~/pins.txt\n", "~/pins.txt": "a==1"},
		[]string{"constraint = ROOT/home/pins.txt", "not as on the host: ~/.pip/pip.conf;", "--mount ROOT/home/pins.txt"},
	},
	"authorities": {
		machine{"~/.npmrc": "cafile=~/ca.pem", "~/ca.pem": "-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\nplumtree\n-----END PRIVATE KEY-----\n"},
		[]string{quiet, "cafile=/home/unit/.host-certificates", "YWJj"},
	},
	"uv": {
		machine{"~/.config/uv/uv.toml": "exclude-newer = '7 days'\n[[index]]\nname = 'a'\nurl = 'https://me:plumtree@a.test/simple'\ndefault = true\n"},
		[]string{quiet, "exclude-newer = '7 days'", "[[index]]\ndefault = true\nname = 'a'\nurl = 'https://a.test/simple'"},
	},
	"cargo": {machine{"~/.cargo/config.toml": `[registries.private]
index = "sparse+https://a.test/"
token = "plumtree"
credential-provider = ["cargo:token-from-stdout", "echo", "plumtree"]
[build]
rustflags = ["-D", "warnings"]
target-dir = "/x"
[env]
DB = "plumtree"
[alias]
up = ["publish", "--token", "plumtree"]
`}, []string{"index = 'sparse+https://a.test/'", "rustflags = ['-D', 'warnings']", "!target-dir =", "env.DB is left out", "alias.up is left out"}},
	"go": {
		machine{"~/.config/go/env": "GOFLAGS=-mod=readonly\nGOPRIVATE=a.test\nGONOSUMDB=a.test\nGOPROXY=https://me:plumtree@a.test|off\nGOPATH=/x\nGOAUTH=echo plumtree\n"},
		[]string{quiet, "GOFLAGS=-mod=readonly\n", "GOPRIVATE=a.test\n", "GOPROXY=https://a.test|off\n", "!GOPATH="},
	},
	"maven": {machine{"~/.m2/settings.xml": `<?xml version="1.0" encoding="ISO-8859-1"?>
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:schemaLocation="a b">
<!-- plumtree --><servers><server><id>a</id><configuration><httpHeaders><property><value>plumtree</value></property></httpHeaders></configuration></server></servers>
<mirrors><mirror><id>a</id><url>https://me:plumtree@a.test/m2</url><mirrorOf>*</mirrorOf></mirror></mirrors>
<profiles><profile><id>p</id><properties><gpg.passphrase>plumtree</gpg.passphrase><db>plumtree</db><skipTests>true</skipTests></properties></profile></profiles>
</settings>`}, []string{"<url>https://a.test/m2</url>", "<mirrorOf>*</mirrorOf>", "<skipTests>true</skipTests>", "!<server", "properties.db is left out"}},
	"gradle": {machine{"~/.gradle/gradle.properties": `org.gradle.jvmargs=-Xmx2g \
  -Dfile.encoding=UTF-8
org.gradle.caching = true
nexusPassword=plum\
  tree
nexusUser: me
nexusUrl=https\://me\:plumtree@a.test/m2
systemProp.https.proxyPassword plumtree
`}, []string{quiet, "org.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8\n", "org.gradle.caching=true", "nexusUrl=https://a.test/m2", "!tree"}},
	"a program": {machine{"~/.gradle/init.d/a.gradle": "plumtree"}, []string{"not as on the host: ~/.gradle/init.d/a.gradle;", "a.gradle:/home/unit/.gradle/init.d/a.gradle"}},
	"ruby": {machine{
		"~/.bundle/config": "---\nBUNDLE_FROZEN: \"true\"\nBUNDLE_GEMS__A__TEST: \"me:plumtree\"\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://me:plumtree@a.test\"\n",
		"~/.gemrc":         "---\n:sources:\n- https://me:plumtree@a.test/\ngem: --no-document\n:rubygems_api_key: plumtree\n",
	}, []string{quiet, `BUNDLE_FROZEN: "true"`, "BUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: https://a.test", ":sources:\n- https://a.test/", "gem: --no-document"}},
	"nuget": {machine{"~/.nuget/NuGet/NuGet.Config": `<configuration><packageSources><clear/><add key="private" value="https://a.test/v3/index.json" protocolVersion="3"/></packageSources>
<packageSourceCredentials><private><add key="Username" value="plumtree"/></private></packageSourceCredentials><apikeys><add key="https://a.test" value="plumtree"/></apikeys>
<config><add key="signatureValidationMode" value="require"/><add key="http_proxy.password" value="plumtree"/></config></configuration>`},
		[]string{quiet, "<clear></clear>", `<add key="private" value="https://a.test/v3/index.json" protocolVersion="3">`, `key="signatureValidationMode" value="require"`},
	},
	"jj": {machine{
		"~/.config/jj/config.toml":   "[user]\nname = 'Ada'\nemail = 'ada@a.test'\n[[--scope]]\n--when.repositories = ['/a']\nuser.name = 'A'\n",
		"~/.config/jj/conf.d/b.toml": "[signing]\nbehavior = 'own'\nkey = 'plumtree'\n[[--scope]]\n--when.repositories = ['/b']\nuser.name = 'B'\n",
	}, []string{"name = 'Ada'", "email = 'ada@a.test'", "name = 'A'", "name = 'B'", "signing.behavior is left out"}},
	"jj's for the repository": {machine{
		"/work/.jj/repo/config-id": "ab12", "~/.config/jj/repos/ab12/metadata.binpb": "\n.ROOT/work/.jj/repo", "~/.config/jj/repos/ab12/config.toml": "user.name = 'Ada'",
	}, []string{quiet, "repos/ab12/config.toml:\n[user]\nname = 'Ada'"}},
	"jj's for another": {machine{
		"/work/.jj/repo/config-id": "ab12", "~/.config/jj/repos/ab12/metadata.binpb": "\n.ROOT/other/.jj/repo", "~/.config/jj/repos/ab12/config.toml": "user.name = 'plumtree'",
	}, nil},
	"malformed": {machine{"~/.config/uv/uv.toml": "offline = true\nx = plumtree\n"}, []string{"not as on the host: ~/.config/uv/uv.toml;", "!offline"}},
	"too large": {machine{"~/.npmrc": strings.Repeat("fund=false\n", 30000)}, []string{"not as on the host: ~/.npmrc;", "!fund"}},
	"a unit's to change": {
		machine{"/work/rc": "fund=false", "$NPM_CONFIG_USERCONFIG": "ROOT/work/rc"}, []string{"a unit can change it", "!fund"},
	},
}

func TestSettingsCarryOverWithoutCredentials(t *testing.T) {
	savedAs := map[string]func(string) string{
		"plain":   func(content string) string { return content },
		"windows": func(content string) string { return "\ufeff" + strings.ReplaceAll(content, "\n", "\r\n") },
	}
	for name, c := range cases {
		for style, save := range savedAs {
			t.Run(name+"/"+style, func(t *testing.T) {
				m := maps.Clone(c.machine)
				for file, content := range m {
					if file[0] == '~' && !strings.HasSuffix(file, ".pem") && !strings.HasSuffix(file, ".binpb") {
						m[file] = save(content)
					}
				}
				want(t, describe(m.planner(t, kit.Kit{})), c.want...)
			})
		}
	}
}

func TestNoPartOfAPasswordInAnAddressGetsThrough(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	j := machine{}.planner(t, kit.Kit{}).judge(tool{rules: "+*"}, "~/file")
	for range 5000 {
		var password string
		for range 1 + random.IntN(4) {
			const odd = "@:/?#%,| .;=&[]1"
			password += string(odd[random.IntN(len(odd))]) + []string{secret, secret, ""}[random.IntN(3)]
		}
		password = []string{secret, "", "12"}[random.IntN(3)] + password
		address := fmt.Sprintf("https://me:%s@a.test%s", password, []string{"", "/simple", ":8443/@a/b"}[random.IntN(3)])
		if got, _ := j.value([]string{"registry"}, address); strings.Contains(got, secret) {
			t.Fatalf("of %s, the unit gets %s", address, got)
		}
	}
	want(t, strings.Join(j.Details(), "\n"))
}

func TestOtherKitsWin(t *testing.T) {
	m := machine{
		"~/.npmrc": "ignore-scripts=true\ncafile=/none\n", "~/.cargo/config.toml": "net.offline = true", "$UV_LINK_MODE": "hardlink",
		"~/.config/pip/pip.conf": "[install]\nindex-url = https://me:plumtree@a.test\nrequire-hashes = true\n", "$PIP_INDEX_URL": "https://a.test",
	}
	given := kit.Kit{
		Env:    map[string]string{"UV_LINK_MODE": "copy"},
		Mounts: []policy.Mount{{Target: policy.UnitHome + "/.cargo", Writable: true}},
		Files: map[string][]byte{
			policy.UnitHome + "/.npmrc":               []byte("cafile=/bundle\n//a.test/:_auth=ZHVtbXk=\n"),
			policy.UnitHome + "/.config/pip/pip.conf": []byte("[global]\nindex-url = https://me:dummy@a.test\n"),
		},
	}
	want(t, describe(m.planner(t, given)), quiet, "//a.test/:_auth=ZHVtbXk=\ncafile=/bundle\nignore-scripts=true\n", "!$UV", "!$PIP",
		"[global]\nindex-url = https://me:dummy@a.test\n[install]\nrequire-hashes = true\n", "mounted /home/unit/.cargo/config.toml:\n[net]")
}

func TestTheWorkloadHasItsSay(t *testing.T) {
	m := machine{"~/.npmrc": "ignore-scripts=true", "~/.cargo/config.toml": "net.offline = true"}
	for name, c := range map[string]struct {
		change func(*kit.Site)
		want   []string
	}{
		"a mount":  {func(s *kit.Site) { s.Policy.Mounts = []policy.Mount{{Target: policy.UnitHome + "/.npmrc"}} }, []string{quiet, "!ignore"}},
		"a canary": {func(s *kit.Site) { s.Policy.Canaries = []policy.Canary{{File: policy.UnitHome + "/.npmrc"}} }, []string{"a canary is in its place", "!ignore"}},
		"a rule":   {func(s *kit.Site) { s.Policy.Hide = []policy.Rule{{Pattern: s.Caller.Home + "/.npm*"}} }, []string{"a rule hides it", "!ignore"}},
		"an image": {
			func(s *kit.Site) {
				s.Policy.Image, s.Image = "rust", new(images.Image)
				s.Image.Env = []string{"CARGO_HOME=/usr/local/cargo"}
			},
			[]string{quiet, "ignore-scripts=true", "mounted /usr/local/cargo/config.toml"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := m.planner(t, kit.Kit{})
			c.change(&p.site)
			want(t, describe(p), c.want...)
		})
	}
}
