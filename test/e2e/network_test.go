package e2e

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// webServer serves on an address that the unit's NO_PROXY does not cover.
func webServer(t *testing.T, secure bool, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	rig.Must(t, err)
	rig.Must(t, server.Listener.Close())
	server.Listener = listener
	t.Cleanup(server.Close)
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	return server
}

func buildNetpeer(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "netpeer")
	if output, err := exec.Command("go", "build", "-trimpath", "-tags", "netgo,osusergo", "-o", program, "./testdata/netpeer").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}

func eventHosts(r *rig.Rig, kind audit.Kind) []string {
	var hosts []string
	for _, event := range r.Events(kind) {
		hosts = append(hosts, event.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func TestCommonClientsUseTheProxy(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("site/page", "hello\n")
	r.Host("git init -q site/repo && cd site/repo && git commit -q --allow-empty -m hello && git update-server-info")
	site := http.FileServer(http.Dir(r.Workspace + "/site"))
	clients := []string{
		`curl -fsSk $url/page`,
		`python3 -c 'import ssl,sys,urllib.request as u; print(u.urlopen(sys.argv[1], context=ssl._create_unverified_context()).read().decode(), end="")' $url/page`,
		`printf 'GET /page HTTP/1.0\r\n\r\n' | socat -t 60 - PROXY:127.0.0.1:$PLAIN,proxyport=${HTTPS_PROXY##*:} | tail -1`,
		`(cd $(mktemp -d) && git -c http.sslVerify=false clone -q $url/repo/.git . && git log --format=%s)`,
		nodeFetch + `$url/page`,
	}
	script := "for url in $URLS; do\n" + strings.Join(clients, "\n") + "\ndone"
	plain, secure := webServer(t, false, site), webServer(t, true, site)
	hosts := []string{plain.Listener.Addr().String(), secure.Listener.Addr().String()}
	slices.Sort(hosts)
	flags := []string{"--env", "URLS=" + plain.URL + " " + secure.URL, "--env", "PLAIN=" + plain.Listener.Addr().String(), "--env", "NODE_TLS_REJECT_UNAUTHORIZED=0"}
	flags = append(flags, nodeFlags(t)...)
	r.Shell(script, append(flags, "--allow-host", hosts[0], "--allow-host", hosts[1])...).Want(0).Prints(strings.Repeat("hello\n", 10))
	if allowed, blocked := eventHosts(r, audit.NetAllowed), eventHosts(r, audit.NetBlocked); !slices.Equal(allowed, hosts) || len(blocked) > 0 {
		t.Errorf("allowed %q and blocked %q", allowed, blocked)
	}
}

// Go never sends a loopback address to a proxy, so it needs a name. Names in
// .invalid are never looked up, and the test plays the host's own proxy.
func TestGoReachesANameThroughBothProxies(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host("cp " + buildNetpeer(t) + " .")
	origin := webServer(t, true, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "secure", r.Host) }))
	corporate := webServer(t, false, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			fmt.Fprintln(w, "plain", r.Host)
			return
		}
		far, err := net.Dial("tcp", origin.Listener.Addr().String())
		if err != nil {
			t.Error(err)
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	r.Env = append(r.Env, "ALL_PROXY="+corporate.URL)
	r.Shell("./netpeer get http://a.site.invalid && ./netpeer get https://b.site.invalid && ! ./netpeer get https://other.invalid",
		"--allow-host", "*.site.invalid").Want(0).Prints("plain a.site.invalid\nsecure b.site.invalid\n")
	if blocked := eventHosts(r, audit.NetBlocked); !slices.Equal(blocked, []string{"other.invalid"}) {
		t.Errorf("blocked %q", blocked)
	}
}

func TestTheAllowListIsTheOnlyWayOut(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
		listed, unlisted := webServer(t, false, hello), webServer(t, false, hello)
		r.Host("curl -fsS " + unlisted.URL)
		script := fmt.Sprintf(`for i in $(seq 30); do curl -fs %[1]s; done | uniq
		curl -fs --noproxy '*' %[2]s || echo no direct way
		curl -s %[2]s | grep -o 'run with --allow-host'
		grep -v ^Iface /proc/net/route || echo no route`, listed.URL, unlisted.URL)
		r.Shell(script, "--allow-host", listed.Listener.Addr().String(), "--fail-on", "blocked").
			Want(123).Prints("hello\nno direct way\nrun with --allow-host\nno route\n")
		if blocked := eventHosts(r, audit.NetBlocked); !slices.Equal(blocked, []string{unlisted.Listener.Addr().String()}) {
			t.Errorf("blocked %q", blocked)
		}
		events, times := r.Events(audit.NetAllowed), uint64(0)
		for _, event := range events {
			times += event.Times()
		}
		if times != 30 || len(events) == 30 {
			t.Errorf("%d connections in %d records, want 30 in fewer", times, len(events))
		}
	})
}

func TestAPublishedWebSocketIsReachableFromTheHost(t *testing.T) {
	t.Parallel()
	netpeer := buildNetpeer(t)
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host("cp " + netpeer + " .")
		become()
		for _, inside := range []string{"127.0.0.1", "[::1]"} {
			port := strconv.Itoa(int(rig.FreePort(t)))
			unit := r.Command("run", "--publish", port, "--", "./netpeer", "serve", inside+":"+port)
			stdout, err := unit.StdoutPipe()
			rig.Must(t, err)
			unit.Stderr = t.Output()
			rig.Must(t, unit.Start())
			_, err = bufio.NewReader(stdout).ReadString('\n')
			rig.Must(t, err)
			r.Shell("true", "--publish", port).Want(125, "in use on the host")

			socket, err := websocket.Dial("ws://127.0.0.1:"+port, "", "http://localhost")
			rig.Must(t, err)
			var echo string
			rig.Must(t, websocket.Message.Send(socket, "reload"))
			rig.Must(t, websocket.Message.Receive(socket, &echo))
			if echo != "reload" {
				t.Errorf("the socket echoed %q", echo)
			}
			rig.Must(t, socket.Close())
			rig.Must(t, unit.Wait())
		}
	})
}

func TestAListedLoopbackPortNeedsNoProxy(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		database := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "rows") }))
		defer database.Close()
		address := database.Listener.Addr().String()
		query := `printf 'GET / HTTP/1.0\r\n\r\n' | socat -t 60 - TCP:` + strings.Replace(address, "127.0.0.1", "localhost", 1) + ` | tail -1`
		r.Shell(query, "--allow-host", address).Want(0).Prints("rows\n")
		// With no port an entry means 80 and 443, which the unit must be able to take.
		r.Shell(query, "--allow-host", "localhost").Want(0, "refused").Prints("")
		if allowed := eventHosts(r, audit.NetAllowed); !slices.Equal(allowed, []string{address}) {
			t.Errorf("allowed %q", allowed)
		}
	})
}

func TestAModelSeesTheRealKeyAndNoCanary(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const key, token = "sk-made-up-3Fk8Wq1Zx6Lp9Rt2", "npm-made-up-7Hd4Js0Qm5Vc"
	seen := make(chan string, 1)
	model := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen <- fmt.Sprint(r.URL.Path, " ", r.Header.Get("Authorization"), " ", string(body))
		fmt.Fprintln(w, "data: done")
	}))
	model.EnableHTTP2, model.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	model.StartTLS()
	defer model.Close()
	r.Env = append(r.Env, "MODEL_KEY="+key, "NPM_TOKEN="+token)
	r.Write("model.yaml", `version: 1
workloads:
  agent:
    secrets: [{env: NPM_TOKEN}]
    canaries: [{env: DEPLOY_TOKEN}]
    network:
      routes:
        model: {upstream: "`+model.URL+`/v1", url_env: MODEL_URL, key_env: MODEL_KEY, header: Authorization}
`)
	r.Shell(`curl -s $MODEL_URL/chat | grep -o 'unknown authority'`, "-f", "model.yaml", "agent").Want(0)
	r.Write("authority.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: model.Certificate().Raw})))
	r.Env = append(r.Env, "SSL_CERT_FILE="+r.Workspace+"/authority.pem")
	r.Shell(`env > environment; curl -fsS -H "Authorization: Bearer $MODEL_KEY" -d "$DEPLOY_TOKEN and $NPM_TOKEN" $MODEL_URL/chat`,
		"-f", "model.yaml", "agent").Want(0).Prints("data: done\n")
	if got, want := <-seen, "/v1/chat Bearer "+key+" [REDACTED:DEPLOY_TOKEN] and [REDACTED:NPM_TOKEN]"; got != want {
		t.Errorf("the model saw %q, want %q", got, want)
	}
	if environment := r.Read("environment"); strings.Contains(environment, key) || !strings.Contains(environment, token) {
		t.Errorf("the unit had %s", environment)
	}
	if leaks := r.Events(audit.CanaryLeak); len(leaks) != 1 || leaks[0].Stream != "model:model" {
		t.Errorf("leaks: %+v", leaks)
	}
	r.Shell("true", "--allow-host", model.Listener.Addr().String(), "-f", "model.yaml", "agent").Want(0, "through a tunnel, unredacted")
}
