package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	dialTimeout = 30 * time.Second
	// headStart is how long one address is tried before the next joins it.
	headStart = 250 * time.Millisecond
	// Behind a proxy, names often do not resolve at all, and may take long not to.
	proxiedLookupTimeout = 2 * time.Second
)

// hostSide is the host's resolver and network.
type hostSide interface {
	resolve(ctx context.Context, name string) ([]netip.Addr, error)
	dial(ctx context.Context, to netip.AddrPort) (net.Conn, error)
}

type hostNetwork struct{}

func (hostNetwork) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

func (hostNetwork) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", to.String())
}

// outside makes connections from the host's network.
type outside struct {
	hostSide
	work      *work
	proxyFor  func(*url.URL) (*url.URL, error)
	transport *http.Transport
}

// way is how to reach a target: through the host's proxy, or else at addresses
// that were looked up once, so that what was checked is what is dialled.
type way struct {
	target
	proxy     *url.URL
	addresses []netip.Addr
}

// wayKey holds a request's way in its context.
type wayKey struct{}

func wayOf(ctx context.Context) way { return ctx.Value(wayKey{}).(way) }

func (w way) onto(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), wayKey{}, w))
}

func newOutside(w *work, host hostSide, lookupEnv func(string) (string, bool)) (outside, error) {
	proxyFor, err := hostProxy(lookupEnv)
	o := outside{hostSide: host, work: w, proxyFor: proxyFor}
	o.transport = newTransport(w, o.firstHop)
	return o, err
}

// transports reach APIs. Each is made at its first use, since reading the authorities takes a while.
type transports struct {
	// http1 is the faster one for downloads.
	either, http1 func() *http.Transport
}

// newTransports trusts some authorities, as PEM, beside the system's.
func (o outside) newTransports(authorities []byte) transports {
	trust := sync.OnceValue(func() *tls.Config { return trusting(authorities) })
	dialAhead := func(ctx context.Context, to way) (net.Conn, error) {
		conn, err := o.firstHop(ctx, to)
		if err != nil {
			return nil, err
		}
		return readAhead{conn, bufio.NewReaderSize(conn, batchSize/2)}, nil
	}
	later := func(dial func(context.Context, way) (net.Conn, error), http2 bool) func() *http.Transport {
		return sync.OnceValue(func() *http.Transport {
			transport := newTransport(o.work, dial)
			transport.TLSClientConfig, transport.ForceAttemptHTTP2 = trust().Clone(), http2
			return transport
		})
	}
	return transports{either: later(o.firstHop, true), http1: later(dialAhead, false)}
}

// newTransport sends each request along the way in its context.
func newTransport(w *work, dial func(context.Context, way) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) { return wayOf(r.Context()).proxy, nil },
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			// A transport goes on dialling when its request has ended.
			if !w.enter() {
				return nil, net.ErrClosed
			}
			defer w.leave()
			return dial(w.ctx, wayOf(ctx))
		},
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		TLSHandshakeTimeout: dialTimeout,
		IdleConnTimeout:     idleTimeout,
		MaxIdleConns:        64,
		MaxIdleConnsPerHost: 16,
	}
}

// find plans the way to t, for a request with this scheme.
func (o outside) find(ctx context.Context, scheme string, t target) (w way, err error) {
	w.target = t
	if w.proxy, err = o.proxyFor(&url.URL{Scheme: scheme, Host: t.address()}); err != nil {
		return w, err
	}
	if w.proxy == nil {
		w.addresses, err = o.lookup(ctx, t.name)
		return w, err
	}
	ctx, cancel := context.WithTimeout(ctx, proxiedLookupTimeout)
	defer cancel()
	w.addresses, _ = o.lookup(ctx, t.name)
	return w, nil
}

func (o outside) lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{address}, nil
	}
	// RFC 6761 keeps these names from the resolver.
	if isLocalhost(name) {
		return bothLoopbacks(), nil
	}
	if strings.HasSuffix(name, ".invalid") {
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	found, err := o.resolve(ctx, name)
	addresses := make([]netip.Addr, len(found))
	for i, address := range found {
		addresses[i] = address.Unmap()
	}
	return addresses, err
}

// connect opens a stream to the target.
func (o outside) connect(ctx context.Context, w way) (net.Conn, error) {
	conn, err := o.firstHop(ctx, w)
	if err != nil || w.proxy == nil {
		return conn, err
	}
	return tunnelThrough(ctx, conn, w)
}

// firstHop dials the host's proxy, or with none the target.
func (o outside) firstHop(ctx context.Context, w way) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if w.proxy == nil {
		return o.race(ctx, w.addresses, w.port)
	}
	proxy, err := targetOf(w.proxy)
	if err != nil {
		return nil, err
	}
	addresses, err := o.lookup(ctx, proxy.name)
	if err != nil {
		return nil, err
	}
	return o.race(ctx, addresses, proxy.port)
}

// race returns the first connection made, so that an address that never
// answers, as with broken IPv6, costs only its head start. The caller ends ctx.
func (o outside) race(ctx context.Context, addresses []netip.Addr, port uint16) (net.Conn, error) {
	won, lost := make(chan net.Conn), make(chan error, len(addresses))
	try := func(address netip.Addr) {
		conn, err := o.dial(ctx, netip.AddrPortFrom(address, port))
		if err != nil {
			lost <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			_ = conn.Close()
			lost <- ctx.Err()
		}
	}
	err := errors.New("the name has no address")
	for started, failed := 0, 0; failed < len(addresses); {
		var next <-chan time.Time
		if started < len(addresses) {
			if address := addresses[started]; !o.work.spawn(func() { try(address) }) {
				return nil, net.ErrClosed
			}
			started++
			next = time.After(headStart)
		}
		select {
		case conn := <-won:
			return o.work.owned(conn), nil
		case err = <-lost:
			failed++
		case <-next:
		}
	}
	return nil, err
}
