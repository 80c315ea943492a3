package e2e

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// islandServer is kept for documentation, and counts as a public address.
const islandServer = "203.0.113.7"

// island is a host with no route out. Its name server gives every name the
// address of its one server, which speaks HTTP and HTTPS, and greets on port 22.
type island struct {
	*rig.Rig
	network   rig.Network
	authority string

	mu    sync.Mutex
	asked []string
}

func newIsland(t *testing.T, r *rig.Rig) *island {
	i := &island{Rig: r, network: rig.NewNetwork(t)}
	settings := filepath.Join(r.Root, "resolv.conf")
	rig.Must(t, os.WriteFile(settings, []byte("nameserver 127.0.0.1\noptions ndots:0\n"), 0o644))
	i.do(func() error { return unix.Unshare(unix.CLONE_NEWNS) })
	i.do(func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") })
	i.do(func() error { return unix.Mount(settings, "/etc/resolv.conf", "", unix.MS_BIND, "") })
	i.do(exec.Command("busybox", "ip", "address", "add", islandServer+"/32", "dev", "lo").Run)

	var queries net.PacketConn
	i.do(func() (err error) { queries, err = net.ListenPacket("udp", "127.0.0.1:53"); return err })
	t.Cleanup(func() { _ = queries.Close() })
	go i.serveNames(queries)

	i.webServer("80").Start()
	secure := i.webServer("443")
	secure.StartTLS()
	i.authority = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	greeter := i.listen("22")
	go func() {
		for conn, err := greeter.Accept(); err == nil; conn, err = greeter.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, "SSH-2.0-island\n")
				_, _ = conn.Read(make([]byte, 100))
			}()
		}
	}()
	return i
}

func (i *island) do(f func() error) {
	i.T.Helper()
	rig.Must(i.T, i.network.Do(f))
}

func (i *island) listen(port string) (listener net.Listener) {
	i.do(func() (err error) { listener, err = net.Listen("tcp", islandServer+":"+port); return err })
	i.T.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (i *island) webServer(port string) *httptest.Server {
	hello := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "hello", r.Host) })
	server := &httptest.Server{Listener: i.listen(port), Config: &http.Server{Handler: hello, ErrorLog: log.New(io.Discard, "", 0)}}
	i.T.Cleanup(server.Close)
	return server
}

func (i *island) serveNames(queries net.PacketConn) {
	packet := make([]byte, 1500)
	for {
		var m dnsmessage.Message
		n, client, err := queries.ReadFrom(packet)
		if err != nil || m.Unpack(packet[:n]) != nil {
			return
		}
		q := m.Questions[0]
		i.mu.Lock()
		i.asked = append(i.asked, strings.TrimSuffix(q.Name.String(), "."))
		i.mu.Unlock()
		if m.Response, m.RecursionAvailable = true, true; q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: netip.MustParseAddr(islandServer).As4()},
			}}
		}
		reply, _ := m.Pack()
		_, _ = queries.WriteTo(reply, client)
	}
}

// shell runs a script in a unit on the island.
func (i *island) shell(script string, flags ...string) (result rig.Result) {
	_ = i.network.Do(func() error { result = i.Shell(script, flags...); return nil })
	return result
}

func (i *island) wantAsked(names ...string) {
	i.T.Helper()
	i.mu.Lock()
	defer i.mu.Unlock()
	if asked := slices.Compact(slices.Sorted(slices.Values(i.asked))); !slices.Equal(asked, names) {
		i.T.Errorf("the host's name server was asked for %q, want %q", asked, names)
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
		i := newIsland(t, r)
		r.Host("cp " + clients + "/* .")
		become()
		flags := append(nodeFlags(t), "--fail-on", "blocked",
			"--allow-host", "*.site.test", "--allow-host", "git.test:22", "--allow-host", "@pypi", "--allow-host", islandServer)
		i.shell(noProxySettings+nodeFetch+`http://node.site.test
			node -e 'dns.resolve4("ares.site.test", (e, [host]) => net.connect(80, host).on("data", d => console.log(`+"`${d}`"+`.slice(9, 15))).write("GET / HTTP/1.0\n\n"))'
			java -Xshare:auto -XX:TieredStopAtLevel=1 Get http://java.site.test
			./netpeer get http://go.site.test
			./greeting git.test 22
			ssh -v git.test 2>&1 | grep -o 'software version island'
			RES_OPTIONS=use-vc curl -sS http://tcp.site.test
			curl -sS http://pypi.org http://`+islandServer+`
			python3 -c 'import socket; socket.getfqdn(); socket.getfqdn(socket.gethostbyname("git.test"))'
			getent ahostsv4 git.test | grep -c STREAM; getent ahosts ::1 | grep -c STREAM`, flags...).
			Want(0, "nothing blocked").Prints("hello node.site.test\n200 OK\nhello java.site.test\nhello go.site.test\nSSH-2.0-island\n" +
			"software version island\nhello tcp.site.test\nhello pypi.org\nhello " + islandServer + "\n1\n1\n")
		reached := []string{"ares.site.test", "git.test", "go.site.test", "java.site.test", "node.site.test", "pypi.org", "tcp.site.test"}
		i.wantAsked(reached...)
		wantEventHosts(r, audit.NetBlocked)

		i.shell(noProxySettings+nodeFetch+`http://node.other.test
			./greeting musl.other.test 22
			./netpeer get http://go.other.test 2>&1 | grep -o 'no such host'
			ssh glibc.other.test 2>&1 | grep -o 'Name or service not known'
			./greeting port.site.test 22 || echo not that port`, flags...).
			Want(123, "5 attempts blocked", "--allow-host node.other.test", "--allow-host port.site.test:22").
			Prints("ENOTFOUND\nno such name\nno such host\nName or service not known\nnot that port\n")
		i.wantAsked(reached...)
		wantEventHosts(r, audit.NetBlocked, "glibc.other.test", "go.other.test", "musl.other.test", "node.other.test", "port.site.test:22")
	})
}

func TestAUnitReachesItsOwnServerOnAListedPort(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		i := newIsland(t, r)
		r.Write("page", "own\n")
		become()
		i.shell(`curl -sS --noproxy '*' http://site.test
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
		i := newIsland(t, r)
		become()
		const advice = "--allow-host updates.test"
		if result := i.shell("curl -s http://updates.test; true", "--fail-on", "blocked").Want(0, "nothing blocked"); strings.Contains(result.Stderr, advice) {
			t.Errorf("a command that worked got advice: %s", result.Stderr)
		}
		i.shell("curl -s http://updates.test").Want(6, advice)
		i.wantAsked()
		wantEventHosts(r, audit.NetBlocked, "updates.test")
	})
}

func TestAUnitTrustsTheCallersAuthority(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		i := newIsland(t, r)
		bundle := r.Home + "/company.pem"
		rig.Must(t, os.WriteFile(bundle, []byte(i.authority+"-----BEGIN PRIVATE KEY-----\nbWFkZSB1cA==\n-----END PRIVATE KEY-----\n"), 0o600))
		become()
		script := `curl -s https://example.com || echo untrusted
			` + nodeFetch + `https://example.com | sed 's/.*CERT.*/untrusted/'
			cat $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS </dev/null | grep -c KEY || true`
		flags := append(nodeFlags(t), "--allow-host", "example.com")
		i.shell(script, flags...).Want(0).Prints("untrusted\nuntrusted\n0\n")
		r.Env = append(r.Env, "SSL_CERT_FILE="+bundle, "NODE_EXTRA_CA_CERTS="+bundle)
		i.shell(script, flags...).Want(0, "nothing blocked").Prints("hello example.com\nhello example.com\n0\n")
	})
}
