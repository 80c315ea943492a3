package egress

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"

	"agent-supervisor/audit"
)

// The rules of net.blocked events.
const (
	ruleUnlisted = "not on the allow list"
	rulePrivate  = "private address"
	ruleBadHost  = "malformed host"
	ruleCanary   = "canary in the host name"
)

// proxyVariables has both spellings, since programs disagree on them.
func proxyVariables(url string) map[string]string {
	// The unit's own servers and the forwarded ports are reached directly.
	const direct = "localhost,127.0.0.1,::1"
	return map[string]string{
		"HTTP_PROXY": url, "http_proxy": url, "HTTPS_PROXY": url, "https_proxy": url,
		"NO_PROXY": direct, "no_proxy": direct,
		"NODE_USE_ENV_PROXY": "1",
	}
}

// webProxy serves CONNECT, and requests with an absolute URL.
type webProxy struct {
	*Gateway
	plain *httputil.ReverseProxy
}

func (g *Gateway) newProxy() webProxy {
	return webProxy{g, &httputil.ReverseProxy{
		// The query is the origin's to judge; ReverseProxy drops what it cannot parse.
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:     g.outside.transport,
		FlushInterval: -1,
		ErrorLog:      quiet(),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			unreachable(w, wayOf(r.Context()).target, err)
		},
	}}
}

func (p webProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	scheme := r.URL.Scheme
	if r.Method == http.MethodConnect {
		// A client may finish sending before the tunnel is up; that is no hang-up.
		scheme, r = "https", r.WithContext(p.ctx)
	}
	if r.URL.Host == "" || scheme != "http" && scheme != "https" {
		http.Error(w, "supervisor: this is a proxy; send CONNECT, or an absolute http URL", http.StatusBadRequest)
		return
	}
	way, ok := p.admit(w, r, scheme)
	switch {
	case !ok:
	case r.Method == http.MethodConnect:
		p.tunnel(r.Context(), w, way)
	default:
		// The reply may begin before the request has ended.
		_ = http.NewResponseController(w).EnableFullDuplex()
		p.plain.ServeHTTP(w, way.onto(r))
	}
}

// admit decides on a request and records that. If it says no, it has answered.
func (p webProxy) admit(w http.ResponseWriter, r *http.Request, scheme string) (way, bool) {
	refuse := func(host, rule, detail string) (way, bool) {
		p.record(audit.NetBlocked, audit.Event{Host: host, Rule: rule, Detail: detail})
		http.Error(w, fmt.Sprintf("supervisor: refused %s: %s; %s", host, rule, detail), http.StatusForbidden)
		return way{}, false
	}
	// Before it is put in lower case, after which no redactor would know it.
	shown := p.options.Redactor.String(r.URL.Host)
	if p.leaks(r.URL.Host, "network") {
		return refuse(shown, ruleCanary, "it was not looked up")
	}
	t, err := targetOf(r.URL)
	if err != nil {
		return refuse(shown[:min(len(shown), 300)], ruleBadHost, "give an ASCII name or an address, and a port")
	}
	logged := t
	if shown != r.URL.Host {
		logged = target{name: shown}
	}
	entry, listed := p.allow.find(t)
	if !listed {
		return refuse(logged.String(), ruleUnlisted, "to allow it, run with --allow-host "+logged.String())
	}
	found, err := p.outside.find(r.Context(), scheme, t)
	reachable := p.allow.reachable(t, found.addresses)
	// The host's proxy picks an address for itself, so then all must be good.
	if len(reachable) < len(found.addresses) && (len(reachable) == 0 || found.proxy != nil) {
		for _, address := range found.addresses {
			if !slices.Contains(reachable, address) {
				return refuse(logged.String(), rulePrivate, "to allow it, add --allow-host "+target{address.String(), t.port}.address())
			}
		}
	}
	p.recordAllowed(logged, entry)
	if err != nil {
		unreachable(w, logged, err)
		return way{}, false
	}
	found.addresses = reachable
	return found, true
}

func (p webProxy) tunnel(ctx context.Context, w http.ResponseWriter, to way) {
	far, err := p.outside.connect(ctx, to)
	if err != nil {
		unreachable(w, to.target, err)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	if _, err := io.WriteString(near, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		p.join(withBuffered(near, buffered.Reader), far)
	}
}

func unreachable(w http.ResponseWriter, t target, err error) {
	http.Error(w, fmt.Sprintf("supervisor: cannot reach %s: %v", t, err), http.StatusBadGateway)
}
