package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

// unitWorld serves a real network namespace, and plays the programs in it.
type unitWorld struct {
	*world
	network rig.Network
}

func newUnitWorld(t testing.TB) unitWorld { return unitWorld{newWorld(t), rig.NewNetwork(t)} }

func (w unitWorld) start(n policy.Network) {
	w.Helper()
	w.startIn(loopback.Socket(w.network.Socket), n)
	rig.Must(w, w.gateway.noResolver)
}

// dialInside takes an address, not a name, so that it dials on the network's thread.
func (w unitWorld) dialInside(protocol, address string) (conn net.Conn, err error) {
	err = w.network.Do(func() error {
		conn, err = net.Dial(protocol, address)
		return err
	})
	if err == nil {
		w.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (w unitWorld) lookUp(protocol, name string) ([]netip.Addr, error) {
	client := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return w.dialInside(protocol, loopback.Resolver+":53")
	}}
	return client.LookupNetIP(w.Context(), "ip", name+".")
}

// reach connects as a program does that knows no proxy.
func (w unitWorld) reach(address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	if net.ParseIP(host) == nil {
		found, err := w.lookUp("udp", host)
		if err != nil {
			return nil, err
		}
		host = found[0].Unmap().String()
	}
	return w.dialInside("tcp", net.JoinHostPort(host, port))
}

// hear returns what a server sends before it hangs up, or the failure.
func (w unitWorld) hear(address string) string {
	conn, err := w.reach(address)
	if err != nil {
		return err.Error()
	}
	heard, err := io.ReadAll(conn)
	if err != nil {
		return err.Error()
	}
	return string(heard)
}

func (w unitWorld) get(address, request string) string {
	w.Helper()
	conn, err := w.reach(strings.TrimPrefix(address, "http://"))
	rig.Must(w, err)
	_, err = io.WriteString(conn, request)
	rig.Must(w, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	rig.Must(w, err)
	return w.summary(reply)
}

// ownServer listens in the unit, and answers any request with "own".
func (w unitWorld) ownServer(address string) {
	w.Helper()
	var listener net.Listener
	rig.Must(w, w.network.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	server := http.Server{Handler: http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) { fmt.Fprint(reply, "own") })}
	w.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
}

func greet(words string) func(net.Conn) { return func(conn net.Conn) { fmt.Fprint(conn, words) } }

func TestADirectConnectionPassesTheProxysChecks(t *testing.T) {
	for _, c := range []struct{ to, heard, event string }{
		{"exact.test:443", "public", "net.allowed exact.test: exact.test"},
		{"EXACT.test:80", "public", "net.allowed exact.test: exact.test"},
		{"a.b.wild.test:443", "public", "net.allowed a.b.wild.test: *.wild.test"},
		{"ssh.test:22", "public", "net.allowed ssh.test:22: ssh.test:22"},
		{"db.test:5432", "private", "net.allowed db.test:5432: db.test:5432"},
		{"10.1.2.3:5432", "private", "net.allowed 10.1.2.3:5432: 10.1.2.3:5432"},
		{"[fd00::5]:5432", "private", "net.allowed [fd00::5]:5432: [fd00::5]:5432"},
		{tenant + ".wild.test:443", "public", "net.allowed [REDACTED:TENANT].wild.test:443: *.wild.test"},
		{"exact.test:22", "reset", "net.blocked exact.test:22: not on the allow list"},
		{"10.1.2.3:22", "reset", "net.blocked 10.1.2.3:22: not on the allow list"},
		{"inner.wild.test:443", "reset", "net.blocked inner.wild.test: private address"},
		{"Other.test:443", "no such host", "net.blocked other.test: not on the allow list"},
		{"wild.test:443", "no such host", "net.blocked wild.test: not on the allow list"},
		{canary + ".wild.test:443", "no such host", "net.blocked [REDACTED:BAIT].wild.test: canary in the host name"},
	} {
		t.Run(c.to, func(t *testing.T) {
			w := newUnitWorld(t)
			for _, name := range []string{"exact.test", "a.b.wild.test", "ssh.test", "other.test", strings.ToLower(tenant) + ".wild.test"} {
				w.names[name] = []string{publicAddress}
			}
			w.names["db.test"], w.names["inner.wild.test"] = []string{"10.1.2.3"}, []string{"10.1.2.3"}
			public, private := w.listen(greet("public")), w.listen(greet("private"))
			for _, port := range []string{":22", ":80", ":443", ":5432"} {
				w.servers[publicAddress+port], w.servers["10.1.2.3"+port], w.servers["[fd00::5]"+port] = public, private, private
			}
			w.start(allowing("exact.test", "*.wild.test", "ssh.test 22", "db.test 5432", "10.1.2.3 5432", "fd00::5 5432"))
			w.wantText(w.hear(c.to), c.heard)
			w.wantEvents(c.event)
			if strings.HasPrefix(c.event, "net.blocked") {
				w.wantList(&w.dialled)
				if !strings.HasSuffix(c.event, rulePrivate) {
					w.wantList(&w.resolved)
				}
			}
		})
	}
}

func TestAnAddressThatWasNotGivenOutLeadsNowhere(t *testing.T) {
	w := newUnitWorld(t)
	w.start(allowing("*.test"))
	w.wantText(w.hear("127.53.9.9:443"), "reset")
	w.wantText(w.hear(publicAddress+":443"), "unreachable")
	w.wantList(&w.dialled)
}

func TestLookupsWorkOverTCP(t *testing.T) {
	w := newUnitWorld(t)
	w.start(allowing("exact.test"))
	overUDP, err := w.lookUp("udp", "exact.test")
	rig.Must(t, err)
	overTCP, err := w.lookUp("tcp", "exact.test")
	rig.Must(t, err)
	if len(overTCP) != 1 || overTCP[0] != overUDP[0] {
		t.Errorf("got %v, and over UDP %v", overTCP, overUDP)
	}
	w.wantEvents()
	w.wantList(&w.resolved)
}

func TestTheUnitKeepsThePortsOfListedHosts(t *testing.T) {
	w := newUnitWorld(t)
	w.names["exact.test"], w.servers[publicAddress+":443"] = []string{publicAddress}, w.listen(greet("public"))
	w.start(allowing("exact.test"))
	w.wantText(w.hear("exact.test:443"), "public")
	w.ownServer(":443")
	w.ownServer(":53")
	rig.Must(t, w.network.Do(func() error {
		socket, err := net.ListenPacket("udp", ":53")
		if err == nil {
			t.Cleanup(func() { _ = socket.Close() })
		}
		return err
	}))
	w.wantText(w.hear("exact.test:443"), "public")
	w.wantText(w.get("127.0.0.1:443", "GET / HTTP/1.0\r\n\r\n"), "200 own")
}

func TestTheProxyLeadsToTheUnitsOwnServers(t *testing.T) {
	w := newUnitWorld(t)
	w.start(allowing("127.0.0.2 5432"))
	w.ownServer("0.0.0.0:8000")
	w.ownServer("[::1]:8001")
	request := func(host string) string {
		return w.get(w.unitEnv["HTTP_PROXY"], "GET http://"+host+"/ HTTP/1.1\r\nHost: x\r\n\r\n")
	}
	for _, host := range strings.Fields("0.0.0.0:8000 unit:8000 localhost:8000 app.localhost:8000 127.0.0.7:8000 [::]:8001 localhost:8001") {
		w.wantText(request(host), "200 own")
	}
	conn, err := w.reach(strings.TrimPrefix(w.unitEnv["HTTPS_PROXY"], "http://"))
	rig.Must(t, err)
	fmt.Fprint(conn, "CONNECT unit:8000 HTTP/1.1\r\nHost: x\r\n\r\nGET / HTTP/1.0\r\n\r\n")
	rig.Must(t, loopback.CloseWrite(conn))
	heard, err := io.ReadAll(conn)
	rig.Must(t, err)
	w.wantText(string(heard), "\r\n\r\nown")

	w.wantText(request("0.0.0.0:9000"), "502 ", "refused")
	w.wantEvents()
	w.wantText(request("localhost:9000"), "403 ", "--allow-host localhost:9000")
	w.wantText(request("127.0.0.2:9000"), "403 ", "--allow-host 127.0.0.2:9000")
	w.wantEvents("net.blocked localhost:9000: not on the allow list", "net.blocked 127.0.0.2:9000: not on the allow list")
	w.wantList(&w.dialled)
}

func TestDirectConnectionsUseTheHostsProxy(t *testing.T) {
	w := newUnitWorld(t)
	w.env["all_proxy"], w.servers["10.1.2.3:3128"] = "10.1.2.3:3128", w.listen(func(conn net.Conn) {
		if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n\r\n%s %s", r.Method, r.RequestURI)
		}
	})
	w.start(allowing("far.test"))
	w.wantText(w.hear("far.test:443"), "CONNECT far.test:443")
	w.wantText(w.get("far.test:80", "GET /a?b HTTP/1.1\r\nHost: other.test\r\n\r\n"), "200 GET http://far.test/a?b")
	w.wantText(w.get("far.test:80", "GET http://other.test/c HTTP/1.1\r\nHost: other.test\r\n\r\n"), "200 GET http://far.test/c")
	w.wantEvents("net.allowed far.test: far.test", "net.allowed far.test: far.test", "net.allowed far.test: far.test")
}

func TestAHostThatIsDownLeavesAHint(t *testing.T) {
	w := newUnitWorld(t)
	w.start(allowing("*.test"))
	w.wantText(w.hear("typo.test:443"), "reset")
	w.wantText(w.hear(tenant+".test:443"), "reset")
	hints := w.gateway.Hints()
	w.wantList(&hints, "the host could not reach typo.test:443 for the unit: lookup typo.test: no such host")
}

func TestWithoutNftablesTheProxyStillWorksAndANoteSaysSo(t *testing.T) {
	w := newWorld(t)
	w.servers[publicAddress+":443"] = w.listen(shout)
	w.start(allowing(publicAddress))
	w.wantText(w.connect(publicAddress+":443"), "HELLO")
	w.wantText(fmt.Sprint(w.gateway.Notes()), "only programs that use HTTPS_PROXY")
}

func TestWhatAUnitSentBeforeItEndedStillLeaves(t *testing.T) {
	w := newUnitWorld(t)
	heard, dialling := make(chan string, 1), make(chan struct{})
	w.servers[publicAddress+":514"] = w.listen(func(conn net.Conn) {
		words, _ := io.ReadAll(conn)
		heard <- string(words)
	})
	// The host is reached only once Close has begun.
	w.dialling = func(ctx context.Context) {
		close(dialling)
		for ctx.Err() == nil && w.gateway.sending.TryAcquire(1) {
			w.gateway.sending.Release(1)
			runtime.Gosched()
		}
	}
	w.start(allowing(publicAddress + " 514"))
	conn, err := w.reach(publicAddress + ":514")
	rig.Must(t, err)
	fmt.Fprint(conn, "last words")
	rig.Must(t, conn.Close())
	<-dialling
	w.gateway.Close()
	eventually(t, "the server hears", func() bool { return len(heard) > 0 })
	w.wantText(<-heard, "last words")
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	w := newUnitWorld(t)
	w.servers[publicAddress+":7"], w.servers[publicAddress+":80"] = w.listen(echo), "silent"
	w.start(allowing(publicAddress+" 7", publicAddress+" 80"))
	busy, err := w.reach(publicAddress + ":7")
	rig.Must(t, err)
	rig.Must(t, roundTrip(busy))
	proxy := strings.TrimPrefix(w.unitEnv["HTTP_PROXY"], "http://")
	for address, sent := range map[string]string{
		publicAddress + ":80": "", loopback.Resolver + ":53": "\x00", proxy: "GET http://" + publicAddress + "/ HTTP/1.1\r\nHost: x\r\n\r\n",
	} {
		conn, err := w.reach(address)
		rig.Must(t, err)
		fmt.Fprint(conn, sent)
	}
	eventually(t, "both dials hang", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.dialled) == 3
	})
	w.gateway.Close()
	if err := roundTrip(busy); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a connection outlived the gateway: %v", err)
	}
	// A goroutine is listed for a moment after its last statement.
	eventually(t, "the goroutines end", func() bool {
		stacks := make([]byte, 1<<20)
		all := string(stacks[:runtime.Stack(stacks, true)])
		return !strings.Contains(all, "egress.(*work)") && !strings.Contains(all, "egress.(*Gateway)") && !strings.Contains(all, "net/http.(*conn)")
	})
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestANeighbourIsReachedInTheUnitWithOrWithoutTheProxy(t *testing.T) {
	w := newUnitWorld(t)
	w.neighbours = map[string]netip.Addr{"search": netip.MustParseAddr("127.54.0.2")}
	w.start(allowing("web.test"))
	w.ownServer("127.54.0.2:9200")
	w.wantText(w.unitEnv["NO_PROXY"], ",search,127.54.0.2")
	w.wantText(w.get("search:9200", "GET / HTTP/1.0\r\n\r\n"), "200 own")
	w.wantText(w.get(w.unitEnv["HTTP_PROXY"], "GET http://search:9200/ HTTP/1.0\r\n\r\n"), "200 own")
	w.wantText(w.get(w.unitEnv["HTTP_PROXY"], "GET http://search:9300/ HTTP/1.0\r\n\r\n"), "502")
	w.wantEvents()
	w.wantList(&w.dialled)
}
