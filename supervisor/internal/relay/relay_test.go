package relay

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"agent-supervisor/policy"
)

func TestWhoGetsAPortOfLocalhost(t *testing.T) {
	type ports = []policy.ServicePort
	for name, c := range map[string]struct {
		a, b  ports
		given []string
		notes int
	}{
		"each its own":           {ports{{Port: 1}}, ports{{Port: 2}}, []string{"1 a:1", "2 b:2"}, 0},
		"the first of two":       {ports{{Port: 1}}, ports{{Port: 1}}, []string{"1 a:1"}, 1},
		"one that asks wins":     {ports{{Port: 1}}, ports{{Port: 2, Local: 1}}, []string{"1 b:2"}, 1},
		"one port, moved apart":  {ports{{Port: 1, Local: 1}}, ports{{Port: 1, Local: 2}}, []string{"1 a:1", "2 b:1"}, 0},
		"listed twice, no notes": {ports{{Port: 1}, {Port: 1, Local: 1}}, nil, []string{"1 a:1"}, 0},
	} {
		all, notes := locals([]Target{{Name: "a", Ports: c.a}, {Name: "b", Ports: c.b}})
		var given []string
		for _, l := range all {
			given = append(given, fmt.Sprintf("%d %s:%d", l.Local, l.target.Name, l.Port))
		}
		if !slices.Equal(given, c.given) || len(notes) != c.notes {
			t.Errorf("%s: %q, with the notes %q", name, given, notes)
		}
	}
}

// shortOnce is out of descriptors at its first Accept.
type shortOnce struct {
	net.Listener
	failed atomic.Bool
}

func (l *shortOnce) Accept() (net.Conn, error) {
	if !l.failed.Swap(true) {
		return nil, syscall.EMFILE
	}
	return l.Listener.Accept()
}

func TestAServiceStaysReachableAfterAWantOfDescriptors(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := New(nil)
	defer r.Close()
	r.serve(&shortOnce{Listener: listener}, nil, func(netip.AddrPort) (net.Conn, error) {
		near, service := net.Pipe()
		go func() {
			defer service.Close()
			fmt.Fprint(service, "served")
		}()
		return near, nil
	})
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if answer, err := io.ReadAll(client); string(answer) != "served" {
		t.Errorf("got %q, %v", answer, err)
	}
}
