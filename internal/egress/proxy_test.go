package egress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

// publicAddress is kept for documentation, and counts as public.
const publicAddress = "203.0.113.7"

func TestOnlyListedHostsAreLookedUpAndReached(t *testing.T) {
	for target, want := range map[string]string{
		"exact.test:443":           "net.allowed exact.test: exact.test",
		"EXACT.test.:80":           "net.allowed exact.test: exact.test",
		"a.b.wild.test:443":        "net.allowed a.b.wild.test: *.wild.test",
		"ssh.test:22":              "net.allowed ssh.test:22: ssh.test:22",
		"[::ffff:203.0.113.7]:22":  "net.allowed 203.0.113.7:22: 203.0.113.7:22",
		"exact.test:22":            "net.blocked exact.test:22: not on the allow list",
		"ssh.test:443":             "net.blocked ssh.test: not on the allow list",
		"sub.exact.test:443":       "net.blocked sub.exact.test: not on the allow list",
		"wild.test:443":            "net.blocked wild.test: not on the allow list",
		"notwild.test:443":         "net.blocked notwild.test: not on the allow list",
		"exact.test.other.test:80": "net.blocked exact.test.other.test: not on the allow list",
		"exact.test@other.test:80": "net.blocked other.test: not on the allow list",
		"203.0.113.7:443":          "net.blocked 203.0.113.7: not on the allow list",
		".wild.test:443":           "net.blocked .wild.test:443: malformed host",
		"a!b.wild.test:443":        "net.blocked a!b.wild.test:443: malformed host",
		"\u212a.wild.test:443":     "net.blocked \u212a.wild.test:443: malformed host",
		"exact.test:65979":         "net.blocked exact.test:65979: malformed host",
	} {
		t.Run(target, func(t *testing.T) {
			w := newWorld(t)
			for _, name := range []string{"exact.test", "a.b.wild.test", "ssh.test", "other.test"} {
				w.names[name] = []string{publicAddress}
			}
			server := w.listen(shout)
			for _, port := range []string{":22", ":80", ":443"} {
				w.servers[publicAddress+port] = server
			}
			w.start(allowing("exact.test", "*.wild.test", "ssh.test 22", "203.0.113.7 22"))
			answer := w.connect(target)
			w.wantEvents(want)
			if strings.HasPrefix(want, "net.allowed") {
				w.wantText(answer, " 200 ", "\r\n\r\nHELLO")
				return
			}
			w.wantText(answer, " 403 ", "supervisor: refused")
			w.wantList(&w.resolved)
			w.wantList(&w.dialled)
		})
	}
}

func TestANameMayLeadToAPrivateAddressOnlyIfThatIsListed(t *testing.T) {
	for _, address := range strings.Fields(`127.0.0.9 0.0.0.0 0.1.2.3 10.1.2.3 172.16.1.2 192.168.1.2 169.254.1.2 100.64.1.2
		224.0.0.9 255.255.255.255 ::1 :: fe80::9 fd00::9 fec0::9 ff02::9 ::ffff:10.1.2.3 ::10.1.2.3 64:ff9b::a01:203 2002:a01:203::9`) {
		t.Run(address, func(t *testing.T) {
			plain := netip.MustParseAddr(address).Unmap()
			attempt := func(entries ...string) (*world, string) {
				w := newWorld(t)
				w.names["db.test"] = []string{address}
				w.servers[netip.AddrPortFrom(plain, 5432).String()] = w.listen(shout)
				w.start(allowing(entries...))
				return w, w.connect("db.test:5432")
			}
			w, answer := attempt("db.test 5432", plain.String()+" 6379")
			w.wantText(answer, " 403 ", "--allow-host "+netip.AddrPortFrom(plain, 5432).String())
			w.wantEvents("net.blocked db.test:5432: private address")
			w.wantList(&w.dialled)

			w, answer = attempt("db.test 5432", plain.String()+" 5432")
			w.wantText(answer, "HELLO")
		})
	}
}

func TestOnlyCheckedAddressesAreDialledAndASilentOneIsOvertaken(t *testing.T) {
	w := newWorld(t)
	w.names["mixed.test"] = []string{"10.1.2.3", "2001:db8::7", "203.0.113.6", publicAddress}
	w.servers["[2001:db8::7]:443"], w.servers[publicAddress+":443"] = "silent", w.listen(shout)
	w.start(allowing("mixed.test"))
	w.wantText(w.connect("mixed.test:443"), "HELLO")
	w.wantList(&w.resolved, "mixed.test")
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(w.dialled, "10.1.2.3:443") {
		t.Errorf("dialled %q", w.dialled)
	}
}

func TestAnUnreachableHostIsNoRefusal(t *testing.T) {
	w := newWorld(t)
	w.names["down.test"] = []string{publicAddress}
	w.start(allowing("*.test"))
	w.wantText(w.connect("down.test:443"), " 502 ", "cannot reach down.test")
	w.wantText(w.connect("unknown.test:443"), " 502 ", "no such host")
	w.wantEvents("net.allowed down.test: *.test", "net.allowed unknown.test: *.test")
}

func TestACanaryInAHostNameNeverReachesTheResolver(t *testing.T) {
	w := newWorld(t)
	w.start(allowing("*.wild.test"))
	w.wantText(w.connect(canary+".wild.test:443"), " 403 ")
	w.wantEvents("net.blocked [REDACTED:BAIT].wild.test:443: canary in the host name")
	w.wantList(&w.leaks, "BAIT network")
	w.wantList(&w.resolved)
}

func TestPlainRequestsGoWhereTheirURLSays(t *testing.T) {
	w := newWorld(t)
	w.names["web.test"] = []string{publicAddress}
	w.serve(publicAddress+":80", func(reply http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(reply, r.Host, r.RequestURI, " ", string(body), r.Header["Proxy-Authorization"], r.Header["X-Forwarded-For"])
	})
	w.start(allowing("web.test"))
	proxy := w.unitEnv["http_proxy"]
	w.wantText(w.ask(proxy, "POST http://web.test/a%2Fb?x;y HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\nContent-Length: 2\r\n\r\nhi"),
		"200 web.test/a%2Fb?x;y hi[] []")
	w.wantText(w.ask(proxy, "GET http://other.test/ HTTP/1.1\r\nHost: web.test\r\n\r\n"), "403 ", "--allow-host other.test")
	w.wantText(w.ask(proxy, "GET / HTTP/1.1\r\nHost: web.test\r\n\r\n"), "400 ")
	w.wantText(w.ask(proxy, "GET ftp://web.test:80/ HTTP/1.1\r\nHost: web.test\r\n\r\n"), "400 ")
	w.wantEvents("net.allowed web.test: web.test", "net.blocked other.test: not on the allow list")
}

func TestTheHostsOwnProxyIsUsed(t *testing.T) {
	w := newWorld(t)
	w.env = map[string]string{"HTTPS_PROXY": "me:p%40ss@corp.test:3128", "all_proxy": "http://corp.test:3128", "NO_PROXY": "direct.test"}
	w.names = map[string][]string{"corp.test": {"10.1.2.3"}, "direct.test": {publicAddress}, "inner.test": {publicAddress, "10.1.2.4"}}
	w.servers[publicAddress+":443"] = w.listen(shout)
	w.servers["10.1.2.3:3128"] = w.listen(func(conn net.Conn) {
		if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil && r.Host == "denied.test:443" {
			fmt.Fprint(conn, "HTTP/1.1 407 No\r\n\r\n")
		} else if err == nil {
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\n\r\n%s %s %s.", r.Method, r.RequestURI, r.Header.Get("Proxy-Authorization"))
			if r.Method == http.MethodConnect {
				shout(conn)
			}
		}
	})
	w.start(allowing("*.test"))
	w.wantText(w.connect("far.test:443"), "CONNECT far.test:443 Basic bWU6cEBzcw==.HELLO")
	w.wantText(w.ask(w.unitEnv["HTTP_PROXY"], "GET http://far.test/x HTTP/1.1\r\nHost: far.test\r\n\r\n"), "200 GET http://far.test/x .")
	w.wantText(w.connect("direct.test:443"), "\r\n\r\nHELLO")
	w.wantText(w.connect("denied.test:443"), " 502 ", "the host's proxy: it answered with status 407")
	w.wantText(w.connect("inner.test:443"), " 403 ", "private address")
	w.wantText(w.connect("unlisted.example:443"), " 403 ")
}

func TestTheHostsSOCKSProxyIsUsed(t *testing.T) {
	w := newWorld(t)
	w.env["ALL_PROXY"] = "socks5h://localhost"
	w.servers["127.0.0.1:1080"] = w.listen(func(conn net.Conn) {
		greeting, request := make([]byte, 3), make([]byte, 7+len("far.test"))
		_, _ = io.ReadFull(conn, greeting)
		fmt.Fprint(conn, "\x05\x00")
		_, _ = io.ReadFull(conn, request)
		fmt.Fprint(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00", string(request[5:]))
		shout(conn)
	})
	w.start(allowing("far.test"))
	w.wantText(w.connect("far.test:443"), "far.test\x01\xbbHELLO")
}

func TestAnUnusableProxySettingIsRefusedUnquoted(t *testing.T) {
	for _, value := range []string{"ftp://me:hunter2@corp.test:21", "http://me:hunter2@", "http://me:hunter2%@corp.test"} {
		w := newWorld(t)
		w.env["https_proxy"] = value
		if _, err := w.newGateway(allowing("far.test")); err == nil || !strings.HasPrefix(err.Error(), "https_proxy ") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", value, err)
		}
		// A unit with no network has no use for the setting.
		w.start(policy.Network{Mode: policy.NoNetwork})
		if len(w.unitEnv)+len(w.inside) > 0 {
			t.Errorf("served %v with %v", w.inside, w.unitEnv)
		}
	}
}

func TestNotesNameModelTrafficThatIsNotRedacted(t *testing.T) {
	routed := allowing("chatgpt.com", "*.test")
	routed.Routes = []policy.Route{{Upstream: "https://model.test/v1"}}
	for want, n := range map[string]policy.Network{
		"": allowing("example.com"),
		"model traffic to api.anthropic.com goes through a tunnel, unredacted":                            allowing("*.anthropic.com"),
		"model traffic to model.test, chatgpt.com that skips the route goes through a tunnel, unredacted": routed,
	} {
		g, err := newWorld(t).newGateway(n)
		rig.Must(t, err)
		if got := strings.Join(g.Notes(), "\n"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzATargetHasOneSpelling(f *testing.F) {
	for _, seed := range []string{"A.example.:443", "[::ffff:192.0.2.1]:80", "192.0.2.1.:80", "[fe80::1%eth0]:1", "a..b:0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, host string) {
		first, err := targetOf(&url.URL{Host: host})
		if err != nil {
			return
		}
		if again, err := targetOf(&url.URL{Host: first.address()}); err != nil || again != first || strings.ContainsAny(first.name, " /@%\r\n\x00") {
			t.Errorf("%q is %v, and then %v, %v", host, first, again, err)
		}
	})
}
