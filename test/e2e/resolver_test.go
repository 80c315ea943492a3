package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// newGreetingWeb answers every request with the host's name, and greets on port 22.
func newGreetingWeb(r *rig.Rig) *rig.Web {
	web := r.NewWeb()
	web.Mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "hello", r.Host) })
	greeter := web.Listen(rig.WebAddress + ":22")
	go func() {
		for conn, err := greeter.Accept(); err == nil; conn, err = greeter.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, "SSH-2.0-island\n")
				_, _ = conn.Read(make([]byte, 100))
			}()
		}
	}()
	return web
}

func wantAsked(t *testing.T, web *rig.Web, names ...string) {
	t.Helper()
	if asked := web.Asked(); !slices.Equal(asked, names) {
		t.Errorf("the host's name server was asked for %q, want %q", asked, names)
	}
}

func wantEventHosts(r *rig.Rig, kind audit.Kind, want ...string) {
	r.T.Helper()
	if got := eventHosts(r, kind); !slices.Equal(got, want) {
		r.T.Errorf("%s: got %q, want %q", kind, got, want)
	}
}

// buildNetClients returns a directory of programs in Go, Java and C with musl.
func buildNetClients(t *testing.T) string {
	dir := filepath.Dir(buildNetpeer(t))
	for _, build := range [][]string{
		{"musl-gcc", "-static", "-o", dir + "/greeting", "testdata/netclients/greeting.c"},
		{"javac", "-d", dir, "testdata/netclients/Get.java"},
	} {
		if output, err := exec.Command(build[0], build[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	return dir
}

const (
	noProxySettings = "unset HTTP_PROXY http_proxy HTTPS_PROXY https_proxy NODE_USE_ENV_PROXY\n"
	nodeFetch       = `node -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t), e => console.log(e.cause.code))' `
)

// nodeFlags show a unit the Node of the tests, wherever that is installed.
func nodeFlags(t *testing.T) []string {
	node, err := exec.LookPath("node")
	rig.Must(t, err)
	node, err = filepath.EvalSymlinks(node)
	rig.Must(t, err)
	if strings.HasPrefix(node, "/usr/") {
		return nil
	}
	return []string{"--mount", filepath.Dir(filepath.Dir(node)) + ":/opt/node", "--env", "PATH=/opt/node/bin:/usr/bin:/bin"}
}

func TestAnyClientReachesListedNamesAndNoOthers(t *testing.T) {
	t.Parallel()
	clients := buildNetClients(t)
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		web := newGreetingWeb(r)
		r.Host("cp " + clients + "/* .")
		become()
		flags := append(nodeFlags(t), "--fail-on", "blocked",
			"--allow-host", "*.site.test", "--allow-host", "git.test:22", "--allow-host", "@pypi", "--allow-host", rig.WebAddress)
		r.Shell(noProxySettings+nodeFetch+`http://node.site.test
			node -e 'dns.resolve4("ares.site.test", (e, [host]) => net.connect(80, host).on("data", d => console.log(`+"`${d}`"+`.slice(9, 15))).write("GET / HTTP/1.0\n\n"))'
			java -Xshare:auto -XX:TieredStopAtLevel=1 Get http://java.site.test
			./netpeer get http://go.site.test
			./greeting git.test 22
			ssh -v git.test 2>&1 | grep -o 'software version island'
			RES_OPTIONS=use-vc curl -sS http://tcp.site.test
			curl -sS http://pypi.org http://`+rig.WebAddress+`
			python3 -c 'import socket; socket.getfqdn(); socket.getfqdn(socket.gethostbyname("git.test"))'
			getent ahostsv4 git.test | grep -c STREAM; getent ahosts ::1 | grep -c STREAM`, flags...).
			Want(0, "nothing blocked").Prints("hello node.site.test\n200 OK\nhello java.site.test\nhello go.site.test\nSSH-2.0-island\n" +
			"software version island\nhello tcp.site.test\nhello pypi.org\nhello " + rig.WebAddress + "\n1\n1\n")
		reached := []string{"ares.site.test", "git.test", "go.site.test", "java.site.test", "node.site.test", "pypi.org", "tcp.site.test"}
		wantAsked(t, web, reached...)
		wantEventHosts(r, audit.NetBlocked)

		r.Shell(noProxySettings+nodeFetch+`http://node.other.test
			./greeting musl.other.test 22
			./netpeer get http://go.other.test 2>&1 | grep -o 'no such host'
			ssh glibc.other.test 2>&1 | grep -o 'Name or service not known'
			./greeting port.site.test 22 || echo not that port`, flags...).
			Want(123, "5 attempts blocked", "--allow-host node.other.test", "--allow-host port.site.test:22").
			Prints("ENOTFOUND\nno such name\nno such host\nName or service not known\nnot that port\n")
		wantAsked(t, web, reached...)
		wantEventHosts(r, audit.NetBlocked, "glibc.other.test", "go.other.test", "musl.other.test", "node.other.test", "port.site.test:22")
	})
}

func TestAUnitReachesItsOwnServerOnAListedPort(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		newGreetingWeb(r)
		r.Write("page", "own\n")
		become()
		r.Shell(`curl -sS --noproxy '*' http://site.test
			busybox httpd -p 0.0.0.0:80
			for host in 0.0.0.0 $(hostname) localhost; do curl -sS http://$host/page; curl -sS --noproxy '' http://$host/page; done
			curl -sS --noproxy '*' http://site.test`, "--allow-host", "site.test").
			Want(0, "nothing blocked").Prints("hello site.test\n" + strings.Repeat("own\n", 6) + "hello site.test\n")
		wantEventHosts(r, audit.NetAllowed, "site.test")
	})
}

func TestWithNoNetworkALookupIsNoFindingButExplainsAFailure(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		web := newGreetingWeb(r)
		become()
		const advice = "--allow-host updates.test"
		if result := r.Shell("curl -s http://updates.test; true", "--fail-on", "blocked").Want(0, "nothing blocked"); strings.Contains(result.Stderr, advice) {
			t.Errorf("a command that worked got advice: %s", result.Stderr)
		}
		r.Shell("curl -s http://updates.test").Want(6, advice)
		wantAsked(t, web)
		wantEventHosts(r, audit.NetBlocked, "updates.test")
	})
}

func TestAUnitTrustsTheCallersAuthority(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		web := newGreetingWeb(r)
		bundle := r.Home + "/company.pem"
		rig.Must(t, os.WriteFile(bundle, []byte(string(web.Authority.PEM)+"-----BEGIN PRIVATE KEY-----\nbWFkZSB1cA==\n-----END PRIVATE KEY-----\n"), 0o600))
		become()
		script := `curl -s https://example.com || echo untrusted
			` + nodeFetch + `https://example.com | sed 's/^UNABLE_TO_VERIFY.*/untrusted/'
			cat $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS </dev/null | grep -c KEY || true`
		flags := append(nodeFlags(t), "--allow-host", "example.com")
		r.Shell(script, flags...).Want(0).Prints("untrusted\nuntrusted\n0\n")
		r.Env = append(r.Env, "SSL_CERT_FILE="+bundle, "NODE_EXTRA_CA_CERTS="+bundle)
		r.Shell(script, flags...).Want(0, "nothing blocked").Prints("hello example.com\nhello example.com\n0\n")
	})
}
