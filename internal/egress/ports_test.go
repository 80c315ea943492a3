package egress

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

func TestListedLoopbackPortsAreForwarded(t *testing.T) {
	w := newWorld(t)
	w.servers["127.0.0.1:5432"], w.servers["[::1]:6379"] = w.listen(shout), w.listen(shout)
	w.start(allowing("127.0.0.1 5432", "localhost 6379", "db.test 3306"))
	large := strings.Repeat("row ", 1<<20)
	if got := w.exchange(w.inside[5432], large); got != strings.ToUpper(large) {
		t.Errorf("%d bytes came back", len(got))
	}
	w.wantText(w.exchange(w.inside[6379], "ping"), "PING")
	w.wantEvents("net.allowed 127.0.0.1:5432: 127.0.0.1:5432", "net.allowed localhost:6379: localhost:6379")
	w.wantList(&w.resolved)
	if w.inside[3306] != "" {
		t.Error("another host's port was forwarded")
	}
}

func TestAPublishedPortIsBoundEarlyAndFreedByClose(t *testing.T) {
	w := newWorld(t)
	port := rig.FreePort(t)
	n := policy.Network{Mode: policy.NoNetwork, Publish: []uint16{port, port}}
	w.inside[port] = w.listen(shout)
	w.start(n)
	w.wantText(w.exchange("127.0.0.1:"+portString(port), "page"), "PAGE")
	if address := w.gateway.published[port].listener.Addr().String(); !strings.HasPrefix(address, "127.0.0.1:") {
		t.Errorf("published on %s", address)
	}
	if _, err := w.newGateway(n); err == nil || !strings.Contains(err.Error(), "in use on the host") {
		t.Errorf("a second unit got %v", err)
	}
	w.gateway.Close()
	newWorld(t).start(n)
}

func TestAPortCannotLeadBothWays(t *testing.T) {
	n := allowing("localhost 3000")
	n.Publish = []uint16{3000}
	if _, err := newWorld(t).newGateway(n); err == nil || !strings.Contains(err.Error(), "drop one of the two") {
		t.Errorf("got %v", err)
	}
}

func echo(conn net.Conn) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 64))
}

func roundTrip(conn net.Conn) error {
	_, err := conn.Write([]byte{1})
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}

func TestConnectionsPastTheLimitWaitAndCloseEndsAll(t *testing.T) {
	w := newWorld(t)
	w.servers["127.0.0.1:7"] = w.listen(echo)
	w.start(allowing("127.0.0.1 7"))
	var conns []net.Conn
	for i := range maxConnections {
		conns = append(conns, w.open(w.inside[7]))
		rig.Must(t, roundTrip(conns[i]))
	}
	extra := w.open(w.inside[7])
	rig.Must(t, extra.SetDeadline(time.Now().Add(100*time.Millisecond)))
	if err := roundTrip(extra); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a connection past the limit got %v", err)
	}
	rig.Must(t, errors.Join(conns[0].Close(), extra.SetDeadline(time.Time{}), roundTrip(extra)))

	w.gateway.Close()
	if roundTrip(conns[1]) == nil {
		t.Error("a connection outlived the gateway")
	}
}

// BenchmarkTunnel reports a tunnel's rate as a share of a direct connection's.
func BenchmarkTunnel(b *testing.B) {
	w := newWorld(b)
	sink := w.listen(func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	w.servers[publicAddress+":443"] = sink
	w.start(allowing(publicAddress))
	block := bytes.Repeat([]byte{1}, 1<<20)
	send := func(address, greeting string) time.Duration {
		start, conn := time.Now(), w.open(address)
		_, err := io.WriteString(conn, greeting)
		for i := 0; i < 64 && err == nil; i++ {
			_, err = conn.Write(block)
		}
		rig.Must(b, errors.Join(err, conn.CloseWrite()))
		_, err = io.ReadAll(conn)
		rig.Must(b, errors.Join(err, conn.Close()))
		return time.Since(start)
	}
	var direct, tunnelled time.Duration
	for b.Loop() {
		direct += send(sink, "")
		tunnelled += send(w.unitEnv["HTTPS_PROXY"], "CONNECT "+publicAddress+":443 HTTP/1.1\r\nHost: x\r\n\r\n")
	}
	b.ReportMetric(float64(direct)/float64(tunnelled), "x-direct")
}
