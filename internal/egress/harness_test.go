package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

const (
	canary = "Cq7ZkT2mWx9LbV4nRs8PdY3hJf6G"
	secret = "s3cr3t+Valu3/With&Signs=9"
	// tenant is a secret that can be part of a host's name.
	tenant = "Tn4Vb9Hq2Lw5Zr7K"
)

// world is all that a gateway under test can see. Its resolver and dialer know
// only what the test put there, so even a broken guard reaches nothing real.
type world struct {
	testing.TB
	env     map[string]string
	names   map[string][]string
	servers map[string]string // the address asked for, and the test's server that answers
	inside  map[uint16]string // the unit's loopback ports, likewise

	apis []API
	// authorities are trusted by the gateway, and trusted by the unit.
	authorities, trusted []byte
	asker                Asker
	neighbours           map[string]netip.Addr
	dialling             func(context.Context)
	gateway              *Gateway
	unitEnv              map[string]string

	mu                                        sync.Mutex
	events                                    []audit.Event
	resolved, dialled, leaks, deeds, warnings []string
}

func newWorld(t testing.TB) *world {
	return &world{TB: t, env: map[string]string{}, names: map[string][]string{}, servers: map[string]string{}, inside: map[uint16]string{}}
}

func note[T any](w *world, list *[]T, item T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, item)
}

func (w *world) Record(e audit.Event) { note(w, &w.events, e) }

func (w *world) Did(a audit.Activity) {
	note(w, &w.deeds, fmt.Sprintf("%s: %s %s%s %d", a.Credential, a.Method, a.Host, a.Path, a.Status))
}

func (w *world) trust(authority []byte) error {
	w.trusted = append(w.trusted, authority...)
	return nil
}

func (w *world) Leaked(m redact.Match, stream string) { note(w, &w.leaks, m.Name+" "+stream) }

func (w *world) resolve(_ context.Context, name string) (found []netip.Addr, err error) {
	note(w, &w.resolved, name)
	for _, address := range w.names[name] {
		found = append(found, netip.MustParseAddr(address))
	}
	if found == nil {
		err = &net.DNSError{Err: "no such host", Name: name}
	}
	return found, err
}

func (w *world) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	note(w, &w.dialled, to.String())
	if w.dialling != nil {
		w.dialling(ctx)
	}
	switch server := w.servers[to.String()]; server {
	case "":
		return nil, fmt.Errorf("nothing at %s", to)
	case "silent":
		<-ctx.Done()
		return nil, ctx.Err()
	default:
		return new(net.Dialer).DialContext(ctx, "tcp", server)
	}
}

func (w *world) newGateway(n policy.Network) (*Gateway, error) {
	secrets := []redact.Secret{{Name: "BAIT", Value: canary, Canary: true}, {Name: "TOKEN", Value: secret}}
	var set atomic.Pointer[redact.Set]
	learn := func(name, value string) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		secrets = append(secrets, redact.Secret{Name: name, Value: value})
		larger, err := redact.New(secrets...)
		set.Store(larger)
		return err
	}
	rig.Must(w, learn("TENANT", tenant))
	lookupEnv := func(name string) (string, bool) { value, ok := w.env[name]; return value, ok }
	g, err := newGateway(n, Options{LookupEnv: lookupEnv, Redactor: set.Load, Learn: learn, Observer: w, Asker: w.asker, Neighbours: w.neighbours,
		Authorities: w.authorities, Warn: func(words string) { note(w, &w.warnings, words) }}, w)
	if err == nil {
		w.Cleanup(g.Close)
	}
	return g, err
}

// start serves a unit whose ports are free ones of the test's own network.
func (w *world) start(n policy.Network) {
	w.Helper()
	w.startIn(borrowedPorts(w.inside), n)
}

func (w *world) startIn(unit Inside, n policy.Network) {
	w.Helper()
	var err error
	w.gateway, err = w.newGateway(n)
	rig.Must(w, err)
	rig.Must(w, w.gateway.Serve(w.Context(), w.apis, w.trust))
	w.unitEnv, err = w.gateway.Start(w.Context(), unit)
	rig.Must(w, err)
}

type borrowedPorts map[uint16]string

func (b borrowedPorts) Listen(_ context.Context, at netip.AddrPort) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil && at.Addr().Is4() {
		b[at.Port()] = listener.Addr().String()
	}
	return listener, err
}

func (b borrowedPorts) Dial(_ context.Context, to netip.AddrPort) (net.Conn, error) {
	return net.Dial("tcp", b[to.Port()])
}

func (borrowedPorts) Divert(context.Context, func(net.Listener)) (*loopback.Diversion, error) {
	return nil, errors.ErrUnsupported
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
		line := fmt.Sprintf("%s %s: %s", e.Kind, e.Host, e.Rule)
		if e.Noise() {
			line += " (noise)"
		}
		got = append(got, line)
	}
	w.mu.Unlock()
	w.wantList(&got, want...)
}
