package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"agent-supervisor/internal/loopback"
)

// intercepted is a connection whose requests the gateway reads. It is for one of
// its targets; only a port of the host's loopback has more than one name.
type intercepted struct {
	*corkable
	targets []target
}

type interceptedKey struct{}

// withConnection puts one that is intercepted in its requests' context.
func withConnection(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if conn, ok := conn.(intercepted); ok {
		return context.WithValue(ctx, interceptedKey{}, conn)
	}
	return ctx
}

// intercept serves a connection to an API's site, and returns when that is done with.
func (g *Gateway) intercept(near net.Conn, targets ...target) {
	found := g.services().at(targets[0])
	if len(found) == 0 {
		loopback.Reset(near)
		return
	}
	g.startReading.Do(func() { g.serveHTTP(g.reading, http.HandlerFunc(g.serveIntercepted)) })
	site, _ := found[0].site(targets[0])
	if site.Plain {
		g.reading.give(near, func(conn net.Conn) net.Conn { return intercepted{&corkable{Conn: conn}, targets} })
		return
	}
	var secure *tls.Conn
	var greeted atomic.Bool
	g.reading.give(near, func(conn net.Conn) net.Conn {
		secure = tls.Server(intercepted{&corkable{Conn: conn}, targets}, &tls.Config{
			// HTTP/2 is slower here, so it is for the clients that insist.
			NextProtos: []string{"http/1.1", "h2"},
			GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				greeted.Store(true)
				return g.certificate(hello, targets)
			},
		})
		return secure
	})
	if g.work.ctx.Err() == nil && greeted.Load() && !secure.ConnectionState().HandshakeComplete {
		g.hints.add(targets[0].address(), "a program did not accept the supervisor's certificate for "+targets[0].String()+
			"; have it trust the authorities in $SSL_CERT_FILE")
	}
}

func (g *Gateway) certificate(hello *tls.ClientHelloInfo, targets []target) (*tls.Certificate, error) {
	// A client that was given an address names no server.
	i := slices.IndexFunc(targets, func(t target) bool {
		_, notAddress := netip.ParseAddr(t.name)
		return strings.EqualFold(t.name, hello.ServerName) || hello.ServerName == "" && notAddress == nil
	})
	t := targets[max(i, 0)]
	found := g.services().at(t)
	if len(found) == 0 {
		return nil, errors.New("the host has been revoked")
	}
	// A program that is running knows the oldest authority, and may not know a later one.
	return found[0].authority.issue(t.name)
}

func (g *Gateway) serveIntercepted(w http.ResponseWriter, in *http.Request) {
	targets := in.Context().Value(interceptedKey{}).(intercepted).targets
	name, _ := canonicalName((&url.URL{Host: in.Host}).Hostname())
	i := slices.IndexFunc(targets, func(t target) bool { return t.name == name || in.Host == "" })
	if i < 0 {
		// Behind one address, that header chooses among many sites.
		http.Error(w, "supervisor: "+g.deny(targets[0].String(), ruleBadHost, "a request on this connection names another host").Error(), http.StatusMisdirectedRequest)
		return
	}
	g.serveSite(w, in, targets[i])
}

// serveSite passes a request on to the site at t.
func (g *Gateway) serveSite(w http.ResponseWriter, in *http.Request, t target) {
	atSite := g.services().at(t)
	if len(atSite) == 0 {
		http.Error(w, "supervisor: "+g.denyUnlisted(t).Error(), http.StatusForbidden)
		return
	}
	address := &url.URL{Scheme: "https", Host: t.address(), Path: in.URL.Path, RawPath: in.URL.RawPath, RawQuery: in.URL.RawQuery}
	if site, _ := atSite[0].site(t); site.Plain {
		address.Scheme = "http"
	}
	address.Host = strings.TrimSuffix(address.Host, ":"+defaultPort(address.Scheme))
	found := atSite.answering(in.Method, address)
	if len(found) == 0 {
		if err := g.admitBeyond(in, t, atSite); err != nil {
			http.Error(w, "supervisor: "+err.Error(), http.StatusForbidden)
			return
		}
		found = atSite
	}
	ctx, done := g.permits.while(in.Context(), func(allowList) bool { return len(g.services().at(t)) > 0 })
	defer done()
	x := exchange{gateway: g, target: t, candidates: found, service: found[0], listed: g.permits.list().has(t), address: address}
	if conn, ok := in.Context().Value(interceptedKey{}).(intercepted); ok && in.ProtoMajor == 1 {
		x.conn = conn.corkable
	}
	if x.places = findPlaces(found, in.Header, address.RawQuery); len(x.places) > 0 {
		x.service = x.places[0].service
	}
	x.serve(w, in.WithContext(ctx))
}
