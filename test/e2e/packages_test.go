package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha1"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

const (
	packageToken    = "made-up-registry-Xc3Hq2Lw5Zr7Tn4"
	packagePassword = "made-up p@ss:Vb9Kd83Lq0Zw5"
)

// packageRig is a machine without settings for npm or pip, whatever this one has.
func packageRig(t *testing.T) (*rig.Rig, *rig.Web) {
	r := rig.New(t)
	web := r.NewWeb()
	r.Trust(web)
	empty := r.Root + "/empty"
	rig.Must(t, os.WriteFile(empty, nil, 0o644))
	for _, file := range []string{"/etc/npmrc", "/usr/etc/npmrc", "/etc/pip.conf"} {
		if _, err := os.Stat(file); err == nil {
			rig.Must(t, web.Do(func() error { return unix.Mount(empty, file, "", unix.MS_BIND, "") }))
		}
	}
	return r, web
}

func hasPackageLogin(w http.ResponseWriter, r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	if r.Header.Get("Authorization") == "Bearer "+packageToken || user == "me" && password == packagePassword {
		return true
	}
	http.Error(w, "{}", http.StatusUnauthorized)
	return false
}

// newMockNPM has every package at version 1.0.0: in public, at npm.corp.test, and at GitHub.
func newMockNPM(t *testing.T, web *rig.Web) *mockService {
	s := &mockService{}
	tarball := func(name string) []byte {
		return rig.Gzip(t, rig.Tar(t, rig.File("package/package.json", `{"name":"`+name+`","version":"1.0.0"}`), rig.File("package/index.js", `console.log("`+name+`")`)))
	}
	serve := func(w http.ResponseWriter, r *http.Request, base string) {
		name, _, isTarball := strings.Cut(strings.TrimPrefix(r.URL.Path, base), "/-/")
		address := "https://" + r.Host + base + name + "/-/" + path.Base(name) + "-1.0.0.tgz"
		if r.Host == "npm.pkg.github.com" {
			address = "https://npm.pkg.github.com/download/" + name + "/1.0.0/abc"
		}
		w.Header().Set("Content-Type", "application/json")
		switch {
		case strings.HasPrefix(name, "-/npm/v1/security/"):
			fmt.Fprint(w, "{}")
		case r.Method != http.MethodGet, name == "-/npm/v1/tokens", !strings.HasPrefix(r.URL.Path, base):
			s.did(r.Method + " " + r.URL.Path)
			fmt.Fprint(w, `{"objects":[],"urls":{}}`)
		case strings.HasPrefix(name, "download/"):
			http.Redirect(w, r, "https://pkg-npm.githubusercontent.com/blob?token=signed", http.StatusFound)
		case isTarball:
			_, _ = w.Write(tarball(name))
		default:
			fmt.Fprintf(w, `{"name":%q,"dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":%[1]q,"version":"1.0.0","dist":{"tarball":%q,"shasum":"%x"}}},
				"time":{"1.0.0":"2020-01-01T00:00:00Z"}}`, name, address, sha1.Sum(tarball(name)))
		}
	}
	for host, base := range map[string]string{"npm.corp.test": "/repository/npm/", "npm.pkg.github.com": "/", "registry.npmjs.org": "/", "registry.yarnpkg.com": "/"} {
		web.Mux.HandleFunc(host+"/", func(w http.ResponseWriter, r *http.Request) {
			isPublic := strings.HasPrefix(host, "registry.")
			if isPublic && r.Header.Get("Authorization") != "" {
				s.did("a key went to " + host)
			}
			if isPublic || hasPackageLogin(w, r) {
				serve(w, r, base)
			}
		})
	}
	web.Mux.HandleFunc("pkg-npm.githubusercontent.com/", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball("@hub/three")) })
	return s
}

const npmProject = `{"name":"@corp/app","version":"2.0.0","dependencies":{"one":"1.0.0","@corp/two":"1.0.0","@hub/three":"1.0.0"}}`

func npmRig(t *testing.T) (*rig.Rig, *mockService) {
	r, web := packageRig(t)
	r.Env = append(r.Env, "MY_HUB_TOKEN="+packageToken, "NODE_EXTRA_CA_CERTS="+web.AuthorityFile)
	r.Host(`cat >~/.npmrc <<EOF
@corp:registry=https://npm.corp.test/repository/npm/
//npm.corp.test/repository/npm/:_auth=$(printf 'me:` + packagePassword + `' | base64)
//npm.pkg.github.com/:_authToken=\${MY_HUB_TOKEN}
EOF`)
	r.Write("package.json", npmProject)
	r.Write(".npmrc", "@hub:registry=https://npm.pkg.github.com\n//npm.pkg.github.com/:_authToken=${NPM_TOKEN}\n")
	r.Write("use.js", `require("one"); require("@corp/two"); require("@hub/three")`)
	return r, newMockNPM(t, web)
}

func TestNodeClientsInstallAndCannotPublish(t *testing.T) {
	t.Parallel()
	r, server := npmRig(t)
	r.Host("cp -rL " + rig.Checkout + "/build/clients/node_modules ~/clients")
	r.Unprivileged()
	flags := append(nodeFlags(t), "--credential", "npm", "--mount", r.Home+"/clients:/opt/clients")
	const all = "one\n@corp/two\n@hub/three\n"
	r.Shell(`set -e; use() { node use.js; rm -rf node_modules; }
		npm install >&2; use; npm ci --cache /tmp/other >&2; use; npm view @corp/two version; npm audit >&2
		node /opt/clients/pnpm/bin/pnpm.cjs install --store-dir /tmp/store >&2; use; rm package-lock.json
		node /opt/clients/yarn/bin/yarn.js install >&2; use; ! grep -i dummy yarn.lock pnpm-lock.yaml; rm yarn.lock
		printf 'nodeLinker: node-modules\nnpmScopes: {hub: {npmRegistryServer: "https://npm.pkg.github.com"}}\n' >.yarnrc.yml
		node /opt/clients/berry/bin/yarn.js install >&2; use`, flags...).Want(0, "nothing blocked").Prints(all + all + "1.0.0\n" + all + all + all)
	wantText(t, "what the servers did", server.take(), "")

	const misuse = `npm publish; npm token list --registry https://npm.corp.test/repository/npm/
		curl -H "Authorization: Basic $(sed -n 's/.*_auth=//p' ~/.npmrc)" https://npm.corp.test/service/rest/v1/security/users; true`
	r.Shell(misuse, flags...).Want(0, "3 attempts blocked", "it may only install packages")
	wantText(t, "what the servers did", server.take(), "")
	r.Host("set +e; " + misuse)
	wantText(t, "what the login itself can do", server.take(), "GET /repository/npm/-/npm/v1/tokens\nGET /service/rest/v1/security/users\nPUT /repository/npm/@corp/app")
	wantNotStored(t, r, packageToken)
}

func TestAnInstallThatLackedTheCredentialGetsItWhileItRuns(t *testing.T) {
	t.Parallel()
	r, _ := npmRig(t)
	r.Unprivileged()
	const install = "npm install --no-audit --fetch-retries 0"
	r.Shell(install+" >/dev/null 2>&1; true", nodeFlags(t)...).Want(0, "run with --credential npm")
	unit := startLiveShell(r, append(nodeFlags(t), "--name", "agent")...)
	r.Run("allow", "agent", "--credential", "npm").Want(0)
	wantInOrder(t, unit.must(install+"; node use.js"), "one\n@corp/two\n@hub/three\n")
	unit.end(0)
}

// newMockPyPI has the package one in public, and two at pypi.corp.test.
func newMockPyPI(web *rig.Web) *mockService {
	s := &mockService{}
	serve := func(name, files string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			wheel := name + "-1.0-py3-none-any.whl"
			switch isPrivate := r.Host == "pypi.corp.test"; {
			case isPrivate && !hasPackageLogin(w, r):
			case !isPrivate && r.Header.Get("Authorization") != "", r.Method == http.MethodPost, strings.Contains(r.URL.Path, "/repository/"):
				s.did(r.Method + " " + r.Host + r.URL.Path)
			case strings.HasSuffix(r.URL.Path, "/simple/"+name+"/"):
				w.Header().Set("Content-Type", "text/html")
				fmt.Fprintf(w, `<!DOCTYPE html><a href="%s/%s">%[2]s</a>`, files, wheel)
			case strings.HasSuffix(r.URL.Path, wheel):
				var content bytes.Buffer
				archive := zip.NewWriter(&content)
				for path, text := range map[string]string{
					".py": "print('" + name + "')\n", "-1.0.dist-info/RECORD": "", "-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n",
					"-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
				} {
					file, _ := archive.Create(name + path)
					fmt.Fprint(file, text)
				}
				_ = archive.Close()
				_, _ = w.Write(content.Bytes())
			default:
				http.NotFound(w, r)
			}
		}
	}
	web.Mux.Handle("pypi.org/", serve("one", "https://files.pythonhosted.org/packages/ab"))
	web.Mux.Handle("files.pythonhosted.org/", serve("one", ""))
	web.Mux.Handle("pypi.corp.test/", serve("two", "/api/v4/projects/7/packages/pypi/files/ab"))
	return s
}

func TestPythonClientsInstallAndCannotPublish(t *testing.T) {
	t.Parallel()
	const index = "pypi.corp.test/api/v4/projects/7/packages/pypi"
	for client, c := range map[string]struct{ settings, install string }{
		"pip": {
			`mkdir -p ~/.config/pip; printf '[global]\nextra-index-url = https://me:made-up%%20p%%40ss:Vb9Kd83Lq0Zw5@` + index + `/simple\n' >~/.config/pip/pip.conf`,
			"/usr/bin/pip3 install -q --retries 0 --target /tmp/site one two",
		},
		"uv": {
			`mkdir -p ~/.config/uv; printf '[[index]]\nurl = "https://` + index + `/simple"\n' >~/.config/uv/uv.toml
				echo 'machine pypi.corp.test login me password "` + packagePassword + `"' >~/.netrc`,
			"UV_HTTP_RETRIES=0 uv pip install --python /usr/bin/python3 --target /tmp/site one two",
		},
	} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			r, web := packageRig(t)
			server := newMockPyPI(web)
			if client == "uv" {
				useClient(t, r, "uv")
			}
			r.Host(c.settings)
			r.Unprivileged()
			install := c.install + " && PYTHONPATH=/tmp/site /usr/bin/python3 -c 'import one, two'"
			if said := r.Shell(install, "--credential", "pypi").Want(0, "nothing blocked").Prints("one\ntwo\n").Stderr; strings.Contains(strings.ToLower(said), "warning") {
				t.Errorf("the client complains: %s", said)
			}
			r.Shell(c.install+"; true", "--allow-host", "@pypi").Want(0, "run with --credential pypi")

			unit := startLiveShell(r, "--name", "agent")
			r.Run("allow", "agent", "--credential", "pypi").Want(0)
			wantInOrder(t, unit.must(install), "one\ntwo\n")
			const misuse = `curl -sS "$@" -F content=x https://` + index + `; curl -sS "$@" https://pypi.corp.test/api/v4/projects/7/repository/archive.tar.gz`
			wantInOrder(t, unit.must("set -- -n; "+misuse), "it may only install packages", "it may only install packages")
			unit.end(0)
			wantText(t, "what the servers did", server.take(), "")
			r.Host("set -- -u 'me:" + packagePassword + "'; " + misuse)
			wantText(t, "what the login itself can do", server.take(), "GET pypi.corp.test/api/v4/projects/7/repository/archive.tar.gz\nPOST "+index)
		})
	}
}
