package egress

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"

	"agent-supervisor/internal/loopback"
)

// proxyVariables has both spellings, since programs disagree on them.
func (g *Gateway) proxyVariables(url string) map[string]string {
	// The unit's own servers and the forwarded ports are reached directly.
	direct := "localhost,127.0.0.1,::1,0.0.0.0," + loopback.Hostname
	for _, name := range slices.Sorted(maps.Keys(g.options.Neighbours)) {
		direct += "," + name + "," + g.options.Neighbours[name].String()
	}
	return map[string]string{
		"HTTP_PROXY": url, "http_proxy": url, "HTTPS_PROXY": url, "https_proxy": url,
		"NO_PROXY": direct, "no_proxy": direct,
		"NODE_USE_ENV_PROXY": "1",
	}
}

// webProxy serves CONNECT, and requests with an absolute URL.
type webProxy struct {
	*Gateway
	// own carries requests to the unit's own servers.
	own *http.Transport
	// password is needed where the unit shares its loopback with the host's other users.
	password string
}

func (g *Gateway) newProxy() webProxy {
	return webProxy{Gateway: g, own: newTransport(g.work, g.dialOwn)}
}

// startProxy returns the variables that lead to it.
func (g *Gateway) startProxy(ctx context.Context) (map[string]string, error) {
	listener, err := g.listenAnywhere(ctx)
	if err != nil {
		return nil, err
	}
	proxy, address := g.newProxy(), url.URL{Scheme: "http", Host: listener.Addr().String()}
	if g.sharesHost() {
		proxy.password = rand.Text()
		address.User = url.UserPassword("unit", proxy.password)
	}
	g.serveHTTP(g.bound(listener, g.outbound), proxy)
	return g.proxyVariables(address.String()), nil
}

func (p webProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if login, _ := opened(r.Header.Get("Proxy-Authorization")); p.password != "" && subtle.ConstantTimeCompare([]byte(login), []byte("unit:"+p.password)) == 0 {
		w.Header().Set("Proxy-Authenticate", `Basic realm="supervisor"`)
		http.Error(w, "supervisor: this proxy is one unit's own", http.StatusProxyAuthRequired)
		return
	}
	scheme := r.URL.Scheme
	if r.Method == http.MethodConnect {
		// A client may finish sending before the tunnel is up; that is no hang-up.
		scheme, r = "https", r.WithContext(p.work.ctx)
	}
	if r.URL.Host == "" || scheme != "http" && scheme != "https" {
		http.Error(w, "supervisor: this is a proxy; send CONNECT, or an absolute http URL", http.StatusBadRequest)
		return
	}
	t, shown, err := p.identify(r.URL)
	if err == nil {
		err = p.pass(w, r, scheme, t, shown)
	}
	if _, absent := errors.AsType[noServer](err); absent && !meansTheUnit(t.name) && !p.options.Neighbours[t.name].IsValid() {
		// With no server in the unit, the host's port must have been meant.
		err = p.denyUnlisted(shown)
	}
	if _, denied := errors.AsType[denial](err); denied {
		http.Error(w, "supervisor: "+err.Error(), http.StatusForbidden)
	} else if err != nil {
		http.Error(w, fmt.Sprintf("supervisor: cannot reach %s: %v", shown, err), http.StatusBadGateway)
	}
}

// pass carries a request to t. If it fails, it has not answered.
func (p webProxy) pass(w http.ResponseWriter, r *http.Request, scheme string, t, shown target) (err error) {
	to, connect, transport := way{target: t}, p.dialOwn, p.own
	switch {
	case p.serves(t) && t == shown && r.Method == http.MethodConnect:
		return accept(w, func(near net.Conn) { p.intercept(near, t) })
	case p.serves(t) && t == shown:
		p.serveSite(w, r, t)
		return nil
	case p.sharesHost():
		if to, err = p.outside.find(r.Context(), scheme, t); err != nil {
			return err
		}
		connect, transport = p.outside.connect, p.outside.transport
	case !p.staysInside(t):
		if to, err = p.admit(r.Context(), scheme, t, shown); err != nil {
			return err
		}
		connect, transport = p.outside.connect, p.outside.transport
		ctx, done, err := p.hold(r.Context(), to)
		if err != nil {
			return err
		}
		defer done()
		r = r.WithContext(ctx)
	}
	if r.Method == http.MethodConnect {
		return tunnel(r.Context(), w, to, connect)
	}
	// The reply may begin before the request has ended.
	_ = http.NewResponseController(w).EnableFullDuplex()
	plain := httputil.ReverseProxy{
		// The query is the origin's to judge; ReverseProxy drops what it cannot parse.
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      quiet(),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	plain.ServeHTTP(w, to.onto(r))
	if err == nil && r.Context().Err() != nil {
		// The reply was cut, however tidily its server ended it.
		panic(http.ErrAbortHandler)
	}
	return err
}

func tunnel(ctx context.Context, w http.ResponseWriter, to way, connect func(context.Context, way) (net.Conn, error)) error {
	far, err := connect(ctx, to)
	if err != nil {
		return err
	}
	defer far.Close()
	return accept(w, func(near net.Conn) { loopback.Join(ctx, near, far) })
}

// accept says yes to CONNECT, and hands the connection over.
func accept(w http.ResponseWriter, carry func(net.Conn)) error {
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer near.Close()
	if _, failed := io.WriteString(near, "HTTP/1.1 200 Connection established\r\n\r\n"); failed == nil {
		carry(withBuffered(near, buffered.Reader))
	}
	return nil
}
