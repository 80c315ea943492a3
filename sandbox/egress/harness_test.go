package egress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
	"agent-supervisor/test/rig"
)

const (
	canary = "Cq7ZkT2mWx9LbV4nRs8PdY3hJf6G"
	secret = "s3cr3t+Valu3/With&Signs=9"
)

// world is all that a gateway under test can see. Its resolver and dialer know
// only what the test put there, so even a broken guard reaches nothing real.
type world struct {
	testing.TB
	env     map[string]string
	names   map[string][]string
	servers map[string]string // the address asked for, and the test's server that answers
	inside  map[uint16]string // the unit's loopback ports, likewise

	gateway *Gateway
	unitEnv map[string]string

	mu                       sync.Mutex
	events                   []audit.Event
	resolved, dialled, leaks []string
}

func newWorld(t testing.TB) *world {
	return &world{TB: t, env: map[string]string{}, names: map[string][]string{}, servers: map[string]string{}, inside: map[uint16]string{}}
}

func note[T any](w *world, list *[]T, item T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, item)
}

func (w *world) options() Options {
	set, err := redact.New(redact.Secret{Name: "BAIT", Value: canary, Canary: true}, redact.Secret{Name: "TOKEN", Value: secret})
	rig.Must(w, err)
	return Options{
		LookupEnv: func(name string) (string, bool) { value, ok := w.env[name]; return value, ok },
		Redactor:  set,
		OnMatch:   func(m redact.Match, stream string) { note(w, &w.leaks, m.Name+" "+stream) },
		Record:    func(e audit.Event) { note(w, &w.events, e) },
		Resolve: func(_ context.Context, name string) (found []netip.Addr, err error) {
			note(w, &w.resolved, name)
			for _, address := range w.names[name] {
				found = append(found, netip.MustParseAddr(address))
			}
			if found == nil {
				err = &net.DNSError{Err: "no such host", Name: name}
			}
			return found, err
		},
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			note(w, &w.dialled, address)
			switch server := w.servers[address]; server {
			case "":
				return nil, fmt.Errorf("nothing at %s", address)
			case "silent":
				<-ctx.Done()
				return nil, ctx.Err()
			default:
				return net.Dial("tcp", server)
			}
		},
	}
}

func (w *world) start(n policy.Network) {
	w.Helper()
	var err error
	w.gateway, err = New(n, w.options())
	rig.Must(w, err)
	w.Cleanup(func() { rig.Must(w, w.gateway.Close()) })
	w.unitEnv, err = w.gateway.Start(Namespace{
		Listen: func(port uint16) (net.Listener, error) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err == nil {
				w.inside[port] = listener.Addr().String()
			}
			return listener, err
		},
		Dial: func(port uint16) (net.Conn, error) { return net.Dial("tcp", w.inside[port]) },
	})
	rig.Must(w, err)
}

// allowing takes entries as NAME, or NAME PORT.
func allowing(entries ...string) policy.Network {
	n := policy.Network{Mode: policy.ProxyNetwork}
	for _, entry := range entries {
		host := policy.Host{Origin: policy.Origin{Source: "--allow-host"}}
		_, _ = fmt.Sscan(entry, &host.Name, &host.Port)
		n.Allow = append(n.Allow, host)
	}
	return n
}

func (w *world) serve(address string, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	w.Cleanup(server.Close)
	w.servers[address] = server.Listener.Addr().String()
}

// listen starts a server of raw connections, and returns its address.
func (w *world) listen(serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(w, err)
	w.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// shout answers only once the client has finished sending.
func shout(conn net.Conn) {
	heard, _ := io.ReadAll(conn)
	_, _ = io.WriteString(conn, strings.ToUpper(string(heard)))
}

func (w *world) open(address string) *net.TCPConn {
	w.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(address, "http://"))
	rig.Must(w, err)
	w.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

// exchange sends all of text, and returns all of the answer.
func (w *world) exchange(address, text string) string {
	w.Helper()
	conn := w.open(address)
	_, err := io.WriteString(conn, text)
	rig.Must(w, err)
	rig.Must(w, conn.CloseWrite())
	answer, err := io.ReadAll(conn)
	rig.Must(w, err)
	return string(answer)
}

// connect says hello through a tunnel, without waiting for it to be up.
func (w *world) connect(target string) string {
	w.Helper()
	return w.exchange(w.unitEnv["HTTPS_PROXY"], "CONNECT "+target+" HTTP/1.1\r\nHost: x\r\n\r\nhello")
}

// ask sends a request as it is written, and returns the status and the body.
func (w *world) ask(address, request string) string {
	w.Helper()
	conn := w.open(address)
	_, err := io.WriteString(conn, request)
	rig.Must(w, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	rig.Must(w, err)
	return w.summary(reply)
}

func (w *world) summary(reply *http.Response) string {
	w.Helper()
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	rig.Must(w, err)
	return fmt.Sprintf("%d %s", reply.StatusCode, body)
}

func (w *world) wantText(got string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			w.Errorf("%q lacks %q", got, part)
		}
	}
}

func (w *world) wantList(got *[]string, want ...string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(*got, want) {
		w.Errorf("got %q, want %q", *got, want)
	}
}

func (w *world) wantEvents(want ...string) {
	w.Helper()
	var got []string
	w.mu.Lock()
	for _, e := range w.events {
		got = append(got, fmt.Sprintf("%s %s: %s", e.Kind, e.Host, e.Rule))
	}
	w.mu.Unlock()
	w.wantList(&got, want...)
}
