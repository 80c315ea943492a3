package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
)

// divert serves the programs that know nothing of a proxy: it answers their
// lookups, and takes their connections to listed names and addresses.
func (g *Gateway) divert(ctx context.Context) (err error) {
	plain := handover{g.work.ctx, make(chan net.Conn)}
	g.diversion, err = g.inside.Divert(ctx, func(listener net.Listener) {
		g.serve(g.bound(listener, g.outbound), g.toTheEnd(func(near net.Conn) { g.direct(near, plain) }))
	})
	if err != nil {
		return err
	}
	g.serveQueries(g.diversion.Queries)
	g.serveHTTP(plain, g.asProxyRequests())
	if g.network.Mode != policy.ProxyNetwork {
		return nil
	}
	return g.goOnline(ctx, g.reach())
}

// goOnline prepares the unit's network for direct connections to what is listed.
func (g *Gateway) goOnline(ctx context.Context, list allowList) error {
	if err := g.diversion.AppearOnline(ctx); err != nil {
		return err
	}
	for _, address := range list.addresses() {
		if g.names.isListed(address) {
			continue
		}
		if err := g.diversion.Add(ctx, address); err != nil {
			return err
		}
		g.names.addListed(address)
	}
	return nil
}

func (g *Gateway) direct(near net.Conn, plain handover) {
	if asked(near.LocalAddr()) == netip.AddrPortFrom(netip.MustParseAddr(loopback.Resolver), loopback.DNSPort) {
		g.answerStream(near)
		return
	}
	u := g.names.hostAt(asked(near.LocalAddr()))
	if u == nil {
		loopback.Reset(near)
		return
	}
	t, shown, err := g.identify(u)
	if err != nil {
		loopback.Reset(near)
		return
	}
	if g.serves(t) && t == shown {
		g.intercept(near, t)
		return
	}
	scheme := "https"
	if t.port == 80 {
		scheme = "http"
		if g.takesOnlyRequests(t) {
			plain.give(near, func(conn net.Conn) net.Conn { return conn })
			return
		}
	}
	to, err := g.admit(g.work.ctx, scheme, t, shown)
	if err != nil {
		g.fail(near, t, shown, err)
		return
	}
	g.carry(near, to, shown)
}

func asked(local net.Addr) netip.AddrPort { return local.(*net.TCPAddr).AddrPort() }

// carry joins a connection of the unit to the target that it was admitted for.
func (g *Gateway) carry(near net.Conn, to way, shown target) {
	ctx, done, err := g.hold(g.work.ctx, to)
	if err != nil {
		g.fail(near, to.target, shown, err)
		return
	}
	defer done()
	far, err := g.outside.connect(ctx, to)
	if err != nil {
		g.fail(near, to.target, shown, err)
		return
	}
	loopback.Join(ctx, near, far)
}

// fail ends a connection that has no protocol in which to say why.
func (g *Gateway) fail(near net.Conn, t, shown target, err error) {
	loopback.Reset(near)
	// A denial has its event, and the cause could quote a secret in the name.
	if _, denied := errors.AsType[denial](err); !denied && t == shown && g.work.ctx.Err() == nil {
		g.hints.add(t.address(), "the host could not reach "+t.address()+" for the unit: "+err.Error())
	}
}

// takesOnlyRequests says whether the way to t, on port 80, leads through an
// HTTP proxy of the host. Those commonly refuse a tunnel to that port.
func (g *Gateway) takesOnlyRequests(t target) bool {
	// A connection that is refused must not look open until its first request.
	if g.options.Asker == nil && !g.permits.list().has(t) || g.badProxy != nil {
		return false
	}
	proxy, _ := g.outside.proxyFor(&url.URL{Scheme: "http", Host: t.address()}) // Admitting reports the error.
	return proxy != nil && strings.HasPrefix(proxy.Scheme, "http")
}

// asProxyRequests has the proxy serve requests that were meant for a web server.
func (g *Gateway) asProxyRequests() http.Handler {
	proxy := g.newProxy()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := g.names.hostAt(asked(r.Context().Value(http.LocalAddrContextKey).(net.Addr))).Host
		// A Host header of the unit's choosing would tell the host's proxy where to go.
		r.Host = strings.TrimSuffix(host, ":80")
		r.URL.Scheme, r.URL.Host, r.URL.Opaque = "http", host, ""
		proxy.ServeHTTP(w, r)
	})
}

// handover is a listener for connections that another has accepted.
type handover struct {
	ctx   context.Context
	conns chan net.Conn
}

// give returns when the connection is done with. What accepts it gets it wrapped.
func (h handover) give(conn net.Conn, wrap func(net.Conn) net.Conn) {
	ctx, done := context.WithCancel(h.ctx)
	defer done()
	select {
	case h.conns <- wrap(&stream{Conn: conn, release: done}):
		<-ctx.Done()
	case <-ctx.Done():
	}
}

func (h handover) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (handover) Close() error { return nil }

func (handover) Addr() net.Addr { return new(net.TCPAddr) }
