// Package egress is a unit's only way through its network namespace: a proxy
// for the hosts on its allow list, routes to model APIs, and forwarded ports.
package egress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/semaphore"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

// Options connect a gateway to the rest of a run. OnMatch and Record are
// called from many goroutines, and never after Close has returned.
type Options struct {
	// LookupEnv reads the caller's proxy settings and model keys.
	LookupEnv func(string) (string, bool)
	Redactor  *redact.Set
	OnMatch   func(m redact.Match, stream string)
	Record    func(audit.Event)
	// Resolve and Dial stand in for the host's resolver and network, if not nil.
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address string) (net.Conn, error)
}

// Namespace reaches the loopback interface inside a unit.
type Namespace struct {
	// Listen binds 127.0.0.1. Port 0 picks a free one.
	Listen func(port uint16) (net.Listener, error)
	Dial   func(port uint16) (net.Conn, error)
}

// Gateway serves one unit.
type Gateway struct {
	network   policy.Network
	options   Options
	allow     allowList
	outside   outside
	routes    []*route
	published map[uint16]net.Listener
	// bodies is the memory left for requests to models.
	bodies *semaphore.Weighted
	// Each direction has its own connections, so that neither starves the other.
	outbound, inbound chan struct{}

	// ctx ends with Close, and takes every listener and connection with it.
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex
	busy   sync.WaitGroup
}

// New checks the network's settings, and binds its published ports on the
// host's loopback.
func New(n policy.Network, o Options) (*Gateway, error) {
	if o.Resolve == nil {
		o.Resolve = resolve
	}
	if o.Dial == nil {
		o.Dial = dial
	}
	g := &Gateway{
		network: n, options: o, allow: n.Allow, published: map[uint16]net.Listener{},
		bodies:   semaphore.NewWeighted(bodyBudget),
		outbound: make(chan struct{}, maxConnections), inbound: make(chan struct{}, maxConnections),
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	if err := g.prepare(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *Gateway) prepare() (err error) {
	if g.network.Mode == policy.ProxyNetwork || len(g.network.Routes) > 0 {
		if g.outside, err = newOutside(g.options); err != nil {
			return err
		}
	}
	for _, settings := range g.network.Routes {
		r, err := g.newRoute(settings)
		if err != nil {
			return fmt.Errorf("model route %s: %w", settings.Name, err)
		}
		g.routes = append(g.routes, r)
	}
	if g.network.Mode == policy.HostNetwork {
		// The unit's ports are the host's already.
		return nil
	}
	return g.bindPublished()
}

// Start begins to serve, and returns the variables that lead the unit's
// programs to the gateway.
func (g *Gateway) Start(ns Namespace) (map[string]string, error) {
	env := map[string]string{}
	if g.network.Mode == policy.ProxyNetwork {
		// The fixed ports go first, so that no chosen one can take their place.
		if err := g.forward(ns); err != nil {
			return nil, err
		}
		listener, err := g.listenAnywhere(ns)
		if err != nil {
			return nil, fmt.Errorf("open the proxy's port in the unit: %w", err)
		}
		g.serveHTTP(listener, g.newProxy())
		env = proxyVariables("http://" + listener.Addr().String())
	}
	for _, r := range g.routes {
		listener, err := g.listenAnywhere(ns)
		if err != nil {
			return nil, fmt.Errorf("open the port of model route %s in the unit: %w", r.Name, err)
		}
		g.serveHTTP(listener, r)
		maps.Copy(env, r.variables(listener.Addr().String()))
	}
	g.publish(ns)
	return env, nil
}

// listenAnywhere leaves the published ports free for the unit's own servers.
func (g *Gateway) listenAnywhere(ns Namespace) (net.Listener, error) {
	listener, err := ns.Listen(0)
	if err != nil {
		return nil, err
	}
	address, err := netip.ParseAddrPort(listener.Addr().String())
	if err == nil && slices.Contains(g.network.Publish, address.Port()) {
		defer listener.Close()
		return g.listenAnywhere(ns)
	}
	return listener, nil
}

// Close ends every connection, and frees the published ports.
func (g *Gateway) Close() error {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	for _, listener := range g.published {
		_ = listener.Close()
	}
	g.busy.Wait()
	if g.outside.transport != nil {
		g.outside.transport.CloseIdleConnections()
	}
	return nil
}

// enter admits work that Close must wait for. The caller ends it with busy.Done.
func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.busy.Add(1)
	return true
}

// spawn runs f in the background, unless the gateway is closed.
func (g *Gateway) spawn(f func()) {
	if g.enter() {
		go func() {
			defer g.busy.Done()
			f()
		}()
	}
}

func (g *Gateway) record(kind audit.Kind, event audit.Event) {
	event.Kind, event.Source = kind, audit.FromProxy
	g.options.Record(event)
}

func (g *Gateway) recordAllowed(t target, entry policy.Host) {
	g.record(audit.NetAllowed, audit.Event{Host: t.String(), Rule: target{entry.Name, entry.Port}.String(), Origin: entry.Origin.String()})
}

func portString(port uint16) string { return strconv.Itoa(int(port)) }
