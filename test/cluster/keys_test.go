//go:build cluster

package cluster

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/test/internal/githost"
)

const (
	apiKey   = "made-up-3b7d1f5a9c0e2468"
	forgeKey = "made-up-8e2a6c0f4b1d7935"
)

// call is a unit's client, which trusts only the system's bundle: call METHOD URL HEADER.
const call = `call() { python3 -c 'import ssl, sys, urllib.request as r
request = r.Request(sys.argv[2], method=sys.argv[1], headers=dict([sys.argv[3].split(": ")]))
try: print(r.urlopen(request, context=ssl.create_default_context(cafile=sys.argv[4])).read().decode())
except r.HTTPError as e: print(sys.argv[1], "got", e.code)' "$@" /etc/ssl/certs/ca-certificates.crt; }
`

// search names the values that a unit can read. They are written backwards, so that the Job does not hold them.
func search(values ...string) string {
	var backwards []string
	for _, value := range values {
		letters := []byte(value)
		slices.Reverse(letters)
		backwards = append(backwards, string(letters))
	}
	return `find /workspace /home /etc /run /tmp /proc/$$/environ -type f -readable -exec cat {} + 2>/dev/null |
		python3 -c 'import sys; text = sys.stdin.buffer.read(); print("found", [i for i, v in enumerate(sys.argv[1:]) if v[::-1].encode() in text])' ` +
		strings.Join(backwards, " ")
}

// authority makes a certificate that vouches for itself, and returns its file, which has its key too.
func (s *site) authority() string {
	file := filepath.Join(s.TempDir(), "server.pem")
	s.sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=test \
		-addext subjectAltName=IP:10.200.0.1,DNS:api.anthropic.com,DNS:api.github.com,DNS:github.com >` + file)
	return file
}

// serve answers HTTPS on the first node, and returns the address.
func (s *site) serve(port, authority string, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	certificate, err := tls.LoadX509KeyPair(authority, authority)
	if err != nil {
		s.Fatal(err)
	}
	if server.Listener, err = net.Listen("tcp", "10.200.0.1:"+port); err != nil {
		s.Fatal(err)
	}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	s.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// gitServer has team/app.git, of which the workspace becomes a clone. The push that fills it needs no server.
func (s *site) gitServer(address func(http.Handler) string) (dir string) {
	dir = s.TempDir()
	s.sh(`git init -q -b main; echo rules >AGENTS.md; echo one >code; echo tracked >private; git add .; git commit -qm first
		git clone -q --bare . ` + dir + `/team/app.git; git remote add origin https://` + address(&githost.Server{Dir: dir}) + `/team/app.git`)
	return dir + "/team/app.git"
}

func keyed(key string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		has := strings.HasSuffix(r.Header.Get("Authorization")+r.Header.Get("X-Api-Key"), key)
		fmt.Fprint(w, r.Method, " ", r.Host, r.URL.Path, " keyed ", has, " from ", r.RemoteAddr)
	}
}

func TestAUnitCallsAnAPIAndPushesWithoutTheKeys(t *testing.T) {
	t.Parallel()
	const plain = "made-up-1a5e9c3b7f0d2846"
	s := newSite(t)
	authority := s.authority()
	api := s.serve("0", authority, keyed(apiKey))
	remote := s.gitServer(func(server http.Handler) string { return s.serve("0", authority, server) })
	s.env = append(s.env, "PLAIN="+plain, "GIT_SSL_CAINFO="+authority)
	s.sh(`git remote set-url origin "$(git remote get-url origin | sed s,//,//` + githost.User + `:` + githost.Password + `@,)"
		git fetch -q; echo ` + apiKey + ` >key
		echo '{version: 1, workloads: {w: {credentials: {api: {hosts: ["` + api + `"], from: {file: key}, env: TOKEN, allow: [GET /v1/**]}}}}}' >w.yaml`)
	// The repository's settings steer the user's git, and not the warden's.
	s.sh("git config http.proxy http://10.200.0.1:1; ! git ls-remote origin")

	basic := base64.StdEncoding.EncodeToString([]byte(githost.User + ":" + githost.Password))
	values := []string{plain, apiKey, githost.Password, basic}
	const commit = "git switch -qc agent/work; echo two >code; git commit -qam second\n"
	run := s.run(call+`set -e; call GET https://`+api+`/v1/me "Authorization: Bearer $TOKEN"; call DELETE https://`+api+`/v1/me "Authorization: Bearer $TOKEN"
		python3 -c 'import os, ssl; der = ssl.PEM_cert_to_DER_cert(open(os.environ["NODE_EXTRA_CA_CERTS"]).read())
print("java trusts", der in open("/etc/ssl/certs/java/cacerts", "rb").read())'
		git fetch; `+commit+`git push -u origin HEAD; git push origin HEAD:main || echo main is refused
		echo $PLAIN >leak; git add leak; git commit -qm third; git push || echo the leak is refused; rm leak
		`+search(values...), "-f", "w.yaml", "--push-branch", "agent/*", "--secret", "PLAIN", "--hide", "private")
	u := s.await("ended")
	address := s.kubectl("get", "pod", u.Pod, "-o", "jsonpath={.status.podIP}").line()
	run.want(0, "/v1/me keyed true from "+address+":", "DELETE got 403", "java trusts True", "main is refused", "the leak is refused", "found [0]").without(values...)
	s.sh("cd "+remote+"; git log --format=%s agent/work; git show agent/work:code agent/work:private main:code").want(0, "second\nfirst\ntwo\ntracked\none\n").without("third")
	s.kubectl("get", "jobs,pods,configmaps,secrets,events", "-o", "yaml").without(values...).without("kind: Secret")
	s.try("supervisor", "audit", "--json", s.fetch(u.Job)).want(0, "git.pushed", "push.blocked").without(values...)
	s.sh("! cluster on " + u.Node[4:] + " grep -rlF -e " + strings.Join(values[1:], " -e ") + " /var/lib/kubelet/plugins /var/log/pods")

	s.run(commit+"git push origin HEAD:control", "-q").want(128)
	s.sh("git -C " + remote + " branch").without("control")
}

func TestAPresetAndGitHubWorkFromASecretThatExists(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	authority, mux := s.authority(), http.NewServeMux()
	mux.Handle("api.anthropic.com/", keyed(apiKey))
	mux.Handle("api.github.com/", keyed(forgeKey))
	mux.Handle("api.anthropic.com/api/", http.NotFoundHandler())
	s.serve("443", authority, mux)
	remote := s.gitServer(func(server http.Handler) string { mux.Handle("github.com/", server); return "github.com" })
	claim := s.claim("checkout")
	// An earlier unit could have added this remote. The clone here does not have it.
	s.sh("cp -a . " + claim + "; git -C " + claim + " remote add stray https://github.com/team/stray.git; chown -R 1000:1000 " + claim +
		"; git clone -q --bare . " + filepath.Dir(remote) + "/stray.git")
	certificate, err := os.ReadFile(authority)
	if err != nil {
		t.Fatal(err)
	}
	s.kubectl("create", "secret", "generic", "keys", "--from-literal", "ANTHROPIC_API_KEY="+apiKey, "--from-literal", "GH_TOKEN="+forgeKey,
		"--from-literal", "ca.crt="+string(certificate), "--from-literal", "SUPERVISOR_GIT_LOGINS=https://"+githost.User+":"+githost.Password+"@github.com")
	manifest := s.manifest(call+`call POST https://api.anthropic.com/v1/messages "X-Api-Key: $ANTHROPIC_API_KEY"
		for method in GET DELETE; do call $method https://api.github.com/repos/team/app "Authorization: token $GH_TOKEN"; done
		git -c user.name=unit -c user.email=unit@example.com commit -q --allow-empty -m second
		git push origin HEAD:refs/heads/work; git push stray HEAD:refs/heads/work
		`+search(apiKey, forgeKey, githost.Password),
		"claude-code", "--credential", "github", "--remote", "push", "--claim", "checkout", "--secret-from", "keys", on("node1"))
	const names = `"hostAliases":[{"ip":"10.200.0.1","hostnames":["api.anthropic.com","api.github.com","github.com"]}],`
	s.create(s.pod("agent", manifest, `"containers":`, names+`"containers":`)).want(0)
	s.await("ended", "agent")
	s.kube("logs", "agent").want(0, "POST api.anthropic.com/v1/messages keyed true", "GET api.github.com/repos/team/app keyed true", "DELETE got 403", "found []").
		without(apiKey, forgeKey, githost.Password, "warning")
	s.sh("git -C "+remote+" log --format=%s work").want(0, "second")
	s.sh("git -C " + filepath.Dir(remote) + "/stray.git branch").without("work")
}
