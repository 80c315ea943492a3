//go:build !quick

package loopback

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

func divert(t testing.TB, s Socket, addresses ...string) (streams []net.Listener) {
	d, err := s.Divert(t.Context(), func(listener net.Listener) {
		streams = append(streams, listener)
		t.Cleanup(func() { _ = listener.Close() })
	})
	rig.Must(t, err)
	t.Cleanup(func() { _ = d.Queries.Close() })
	for _, address := range addresses {
		rig.Must(t, d.Add(t.Context(), netip.MustParseAddr(address)))
	}
	return streams
}

func TestConnectionsArriveWithTheAddressThatWasAskedFor(t *testing.T) {
	s := Socket(rig.NewNetwork(t).Socket)
	dial := func(to string) (net.Conn, error) { return s.Dial(t.Context(), netip.MustParseAddrPort(to)) }
	streams := divert(t, s, "10.1.2.3", "127.0.0.2", "fd00::5")
	for to, stream := range map[string]int{"127.53.0.1:53": 0, "127.53.200.9:443": 0, "10.1.2.3:5432": 0, "127.0.0.2:1": 0, "[fd00::5]:8080": 1} {
		client, err := dial(to)
		rig.Must(t, err)
		server, err := streams[stream].Accept()
		rig.Must(t, err)
		if server.LocalAddr().String() != to || client.RemoteAddr().String() != to {
			t.Errorf("a connection to %s went to %s, and arrived as %s", to, client.RemoteAddr(), server.LocalAddr())
		}
		rig.Must(t, errors.Join(client.Close(), server.Close()))
	}
	for _, to := range []string{"127.0.0.1:443", "127.54.0.1:443", "10.1.2.4:5432", "[fd00::6]:8080"} {
		if _, err := dial(to); err == nil {
			t.Errorf("%s was diverted too", to)
		}
	}
}

func TestARefusalByTheKernelIsReported(t *testing.T) {
	s := Socket(rig.NewNetwork(t).Socket)
	if err := s.send(t.Context(), unix.NETLINK_NETFILTER, ruleset([]redirect{{from: netip.MustParsePrefix("0.0.0.0/0")}})); err == nil {
		t.Error("a rule that compares no bytes was accepted")
	}
}

func BenchmarkDivert(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		s := Socket(rig.NewNetwork(b).Socket)
		b.StartTimer()
		divert(b, s)
	}
}

// Once they are redirected, such connections would look alike.
func TestConnectionsFromOnePortAreKeptApart(t *testing.T) {
	network := rig.NewNetwork(t)
	streams := divert(t, network.Socket)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: 4000}, Control: reuseAddress}
	for i := range 200 {
		to := fmt.Sprintf("127.53.1.%d:443", i)
		var client net.Conn
		rig.Must(t, network.Do(func() (err error) { client, err = dialer.Dial("tcp", to); return err }))
		defer client.Close()
		server, err := streams[0].Accept()
		rig.Must(t, err)
		defer server.Close()
		if server.LocalAddr().String() != to {
			t.Fatalf("a connection to %s arrived as %s", to, server.LocalAddr())
		}
		if i%2 == 0 {
			rig.Must(t, errors.Join(server.Close(), client.Close()))
		}
	}
}
