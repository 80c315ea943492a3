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
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

func (w *world) allow(entries ...string) error {
	return w.gateway.Allow(w.Context(), allowing(entries...).Allow...)
}

func (w *world) revoke(entries ...string) error {
	return w.gateway.Revoke(allowing(entries...).Allow, nil)
}

func (w *world) wantError(err error, words string) {
	w.Helper()
	w.wantText(fmt.Sprint(err), words)
}

func TestAUnitWithNoNetworkCanBeGivenOneAndLoseIt(t *testing.T) {
	w := newUnitWorld(t)
	w.names["late.test"] = []string{publicAddress}
	addresses := map[string]string{
		"late.test": publicAddress + ":443", "10.1.2.3 22": "10.1.2.3:22", "fd00::5 22": "[fd00::5]:22", "127.0.0.1 5432": "127.0.0.1:5432",
	}
	for _, address := range addresses {
		w.servers[address] = w.listen(greet("welcome"))
	}
	w.start(policy.Network{Mode: policy.NoNetwork})
	for entry, address := range addresses {
		to := strings.Replace(address, publicAddress, "late.test", 1)
		for range 2 {
			if heard := w.hear(to); heard == "welcome" {
				t.Errorf("%s was reached while it was not listed", to)
			}
			rig.Must(t, w.allow(entry, entry))
			w.wantText(w.hear(to), "welcome")
			rig.Must(t, w.revoke(entry))
		}
	}
}

func TestRevokingCutsTheConnectionsThatNeededTheEntry(t *testing.T) {
	w := newUnitWorld(t)
	w.names = map[string][]string{"gone.test": {publicAddress}, "kept.test": {publicAddress}, "db.test": {"10.1.2.3"}}
	for _, address := range []string{publicAddress + ":443", "10.1.2.3:443", "127.0.0.1:7"} {
		w.servers[address] = w.listen(echo)
	}
	w.serve(publicAddress+":80", func(reply http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(reply).Flush()
		<-r.Context().Done()
	})
	w.start(allowing("gone.test", "kept.test", "db.test", "10.1.2.3", "localhost 7"))
	open := func(address string) net.Conn {
		conn, err := w.reach(strings.TrimPrefix(address, "http://"))
		rig.Must(t, err)
		return conn
	}
	throughProxy := func(method, target string) (net.Conn, *http.Response) {
		conn := open(w.unitEnv["HTTP_PROXY"])
		fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: x\r\n\r\n", method, target)
		reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: method})
		rig.Must(t, err)
		return conn, reply
	}
	tunnel, _ := throughProxy("CONNECT", "gone.test:443")
	_, download := throughProxy("GET", "http://gone.test/")
	kept := open("kept.test:443")
	cut := map[string]net.Conn{"direct": open("gone.test:443"), "tunnel": tunnel, "private": open("db.test:443"), "forwarded": open("127.0.0.1:7")}
	for _, conn := range cut {
		rig.Must(t, roundTrip(conn))
	}
	rig.Must(t, w.revoke("gone.test", "10.1.2.3", "localhost"))
	for name, conn := range cut {
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			t.Errorf("the %s connection got data", name)
		}
	}
	if _, err := io.ReadAll(download.Body); err == nil {
		t.Error("a download that was cut looks whole")
	}
	rig.Must(t, roundTrip(kept))
}

func TestARefusedChangeChangesNothing(t *testing.T) {
	w := newUnitWorld(t)
	published := rig.FreePort(t)
	w.start(allowing("*.wild.test", "a.wild.test", "web.test"))
	w.ownServer(":8000")
	rig.Must(t, w.gateway.Publish(rig.FreePort(t), published))
	w.wantError(w.allow("new.test", "localhost 7", "localhost 8000"), "a server in the unit has that port")
	w.wantError(w.allow(fmt.Sprint("localhost ", published)), "drop one of the two")
	w.wantError(w.revoke("web.test", "a.wild.test"), "allowed by the entry *.wild.test")
	w.wantError(w.revoke("web.test 443"), "allowed by the entry web.test")
	w.wantError(w.revoke("new.test"), "not on the unit's allow list")
	w.wantError(w.gateway.Publish(rig.FreePort(t), netip.MustParseAddrPort(strings.TrimPrefix(w.unitEnv["HTTP_PROXY"], "http://")).Port()), "the supervisor uses it")
	if list := w.gateway.permits.list(); len(list) != 3 {
		t.Errorf("the list is now %v", list)
	}
	w.wantText(w.hear("127.0.0.1:7"), "refused")
	w.gateway.Close()
	w.wantError(w.allow("new.test"), "has ended")

	for words, prepare := range map[string]func(*world){
		"shares the host's network": func(w *world) { w.start(policy.Network{Mode: policy.HostNetwork}) },
		"nftables":                  func(w *world) { w.start(policy.Network{Mode: policy.NoNetwork}) },
		"not a proxy's address":     func(w *world) { w.env["https_proxy"] = "ftp://x"; w.start(policy.Network{Mode: policy.NoNetwork}) },
	} {
		w := newWorld(t)
		prepare(w)
		w.wantError(w.allow("new.test"), words)
	}
}

func TestAPortCanBePublishedLaterAndTakenBack(t *testing.T) {
	w := newUnitWorld(t)
	port := rig.FreePort(t)
	w.start(policy.Network{Mode: policy.NoNetwork})
	w.ownServer(":3000")
	rig.Must(t, w.gateway.Publish(port, 3000))
	rig.Must(t, w.gateway.Publish(port, 3000))
	conn := w.open("127.0.0.1:" + portString(port))
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: x\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	rig.Must(t, err)
	w.wantText(w.summary(reply), "200 own")

	_, err = w.gateway.Unpublish(port)
	rig.Must(t, err)
	_, err = io.ReadAll(conn)
	w.wantError(err, "reset")
}

// operator passes on each question, and says no when told to.
type operator struct {
	questions chan string
	no        chan struct{}
}

func newOperator() operator { return operator{make(chan string, 2*maxWaiting), make(chan struct{})} }

func (o operator) Ask(ctx context.Context, host string) {
	o.questions <- host
	select {
	case <-o.no:
	case <-ctx.Done():
	}
}

func TestAConnectionWaitsForTheOperator(t *testing.T) {
	w, o := newUnitWorld(t), newOperator()
	w.asker, w.names["new.test"] = o, []string{publicAddress}
	w.servers[publicAddress+":22"], w.servers[publicAddress+":443"] = w.listen(greet("welcome")), w.listen(greet("welcome"))
	w.start(allowing())
	heard := make(chan string)

	go func() { heard <- w.hear("new.test:22") }()
	w.wantText(<-o.questions, "new.test:22")
	o.no <- struct{}{}
	w.wantText(<-heard, "reset")
	w.wantList(&w.resolved)

	go func() { heard <- w.hear("new.test:22") }()
	<-o.questions
	rig.Must(t, w.allow("new.test 22"))
	w.wantText(<-heard, "welcome")

	tunnel, err := w.reach(strings.TrimPrefix(w.unitEnv["HTTPS_PROXY"], "http://"))
	rig.Must(t, err)
	fmt.Fprint(tunnel, "CONNECT new.test:443 HTTP/1.1\r\nHost: x\r\n\r\n")
	rig.Must(t, w.allow(<-o.questions))
	answer, err := io.ReadAll(tunnel)
	rig.Must(t, err)
	w.wantText(string(answer), "\r\n\r\nwelcome")

	w.wantText(w.hear("new.test:22"), "welcome")
	w.wantText(w.hear(tenant+".test:443"), "reset")
	w.wantText(w.hear(canary+".test:443"), "no such host")
	if len(o.questions) > 0 {
		t.Errorf("the operator was asked for %s", <-o.questions)
	}
	w.wantEvents("net.blocked new.test:22: not on the allow list", "net.allowed new.test:22: new.test:22", "net.allowed new.test: new.test",
		"net.allowed new.test:22: new.test:22", "net.blocked [REDACTED:TENANT].test:443: not on the allow list",
		"net.blocked [REDACTED:BAIT].test: canary in the host name")
}

func TestOnlySoManyConnectionsWait(t *testing.T) {
	w, o := newUnitWorld(t), newOperator()
	w.asker = o
	w.start(allowing())
	for range maxWaiting {
		_, err := w.reach("new.test:443")
		rig.Must(t, err)
		<-o.questions
	}
	w.wantText(w.hear("new.test:443"), "reset")
	w.gateway.Close()
}

func TestAnEntryIsAllowedOnlyIfAllOfItIs(t *testing.T) {
	w := newWorld(t)
	w.start(allowing("*.wild.test", "tls.test 443"))
	for entry, want := range map[string]bool{
		"a.wild.test": true, "*.a.wild.test 80": true, "tls.test 443": true, "tls.test": false, "a.wild.test 22": false, "*.test": false,
	} {
		if got := w.gateway.Allows(allowing(entry).Allow[0]); got != want {
			t.Errorf("%s: got %v", entry, got)
		}
	}
}

// The end that hangs up first keeps the port in TIME_WAIT for a minute.
func TestARevokedPortIsFreeAtOnce(t *testing.T) {
	const entry, address = "127.0.0.1 5432", "127.0.0.1:5432"
	w := newUnitWorld(t)
	w.servers[address] = w.listen(greet("welcome"))
	w.start(allowing())
	for range 2 {
		rig.Must(t, w.allow(entry))
		conn, err := w.reach(address)
		rig.Must(t, err)
		_, err = io.ReadAll(conn)
		rig.Must(t, errors.Join(err, conn.Close(), w.revoke(entry)))
	}
	w.ownServer(address)
	w.wantText(w.get(address, "GET / HTTP/1.0\r\n\r\n"), "own")
	if err := w.allow(entry); err == nil {
		t.Error("the port was taken from the unit's own server")
	}
}
