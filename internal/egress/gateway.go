// Package egress is a unit's only way through its network namespace. It serves
// a resolver and a proxy for the hosts on the allow list, the APIs whose keys it
// holds, and forwarded ports, and records what it lets through and what it refuses.
package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"agent-supervisor/audit"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/spend"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

// Options connect a gateway to the rest of a run.
type Options struct {
	// LookupEnv reads the caller's proxy settings and model keys.
	LookupEnv func(string) (string, bool)
	// Redactor returns what must not reach a model, or leave in a host's name. That may grow during a run.
	Redactor func() *redact.Set
	// Learn is given each value of a key, which Redactor must know from then on.
	Learn func(name, value string) error
	// Warn tells the operator of a key that could not be fetched.
	Warn func(string)
	// Authorities, as PEM, vouch for APIs beside those of the system.
	Authorities []byte
	Observer    Observer
	// Meter counts the unit's tokens, and has their limit. It may be nil.
	Meter *spend.Meter
	// Neighbours are names that stand for addresses in the unit's own network.
	Neighbours map[string]netip.Addr
	// Asker may be nil, and then no connection ever waits.
	Asker Asker
	// Forbidden may be nil. It says why nobody can allow a host, which is then neither asked about nor advised.
	Forbidden func(host string) error
	// BeforeConnect may be nil. It is called before each connection or request to a listed host, which
	// it can refuse with an error, and done is called afterwards.
	BeforeConnect func(host string) (done func(), err error)
}

// Observer hears what a gateway does. It is called from many goroutines, and
// never after Close has returned.
type Observer interface {
	// Record gets each net.allowed and net.blocked event.
	Record(audit.Event)
	// Did gets each request with a credential.
	Did(audit.Activity)
	// Leaked gets each secret or canary that was kept from the named stream.
	Leaked(m redact.Match, stream string)
}

// Asker puts a connection to a host that is not listed before the operator.
type Asker interface {
	// Ask returns when the operator has refused, or has not answered in time. ctx
	// ends once Allow has listed the host, which is how to say yes. The host is
	// spelled as an entry of the allow list.
	Ask(ctx context.Context, host string)
}

// Inside is what a gateway does with a unit's sockets, as a [loopback.Socket] can.
type Inside interface {
	Listen(context.Context, netip.AddrPort) (net.Listener, error)
	Dial(context.Context, netip.AddrPort) (net.Conn, error)
	Divert(context.Context, func(net.Listener)) (*loopback.Diversion, error)
}

// Gateway serves one unit. Once it has started, it is safe for concurrent use.
type Gateway struct {
	// network holds the settings of the start; permits has today's allow list.
	network policy.Network
	permits permits
	options Options
	inside  Inside
	outside outside
	// transports serve the APIs that have no authorities of their own.
	transports transports
	names      *addressMap
	routes     []*route
	served     atomic.Pointer[services]
	// reading takes the connections to APIs, from the first on.
	reading      handover
	startReading sync.Once
	// bodies is the memory left for requests to models.
	bodies *semaphore.Weighted
	// waiting counts the connections that wait for the operator.
	waiting *semaphore.Weighted
	// sending counts the connections whose client has more to say.
	sending *semaphore.Weighted
	// wrapped counts the exchanges that are in an API's Around.
	wrapped *semaphore.Weighted
	// Each direction has its own connections, so that neither starves the other.
	outbound, inbound chan struct{}
	hints             hints
	work              *work

	// diversion is nil if the kernel would not set it up, and noResolver says why.
	diversion  *loopback.Diversion
	noResolver error
	// badProxy is what is wrong with the caller's proxy settings.
	badProxy error
	// ownPorts are those of the proxy and the routes.
	ownPorts []uint16

	// changing is held by Allow, Revoke and Publish, and guards what follows.
	changing sync.Mutex
	// published is by the host's port, and forwarded by the unit's address.
	published map[uint16]*publication
	forwarded map[netip.AddrPort]net.Listener
}

// New checks the network's settings, and binds its published ports on the
// host's loopback. The caller must close the gateway.
func New(n policy.Network, o Options) (*Gateway, error) { return newGateway(n, o, hostNetwork{}) }

func newGateway(n policy.Network, o Options, host hostSide) (*Gateway, error) {
	o.Meter = cmp.Or(o.Meter, new(spend.Meter))
	g := &Gateway{
		network: n, options: o, names: newAddressMap(),
		published: map[uint16]*publication{}, forwarded: map[netip.AddrPort]net.Listener{},
		bodies: semaphore.NewWeighted(bodyBudget), waiting: semaphore.NewWeighted(maxWaiting),
		outbound: make(chan struct{}, maxConnections), inbound: make(chan struct{}, maxConnections),
		sending: semaphore.NewWeighted(maxConnections), wrapped: semaphore.NewWeighted(maxConnections), work: newWork(),
	}
	g.permits.set(n.Allow)
	g.reading = handover{g.work.ctx, make(chan net.Conn)}
	if err := g.prepare(host); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *Gateway) prepare(host hostSide) error {
	if g.sharesHost() && g.options.Meter.Limited() {
		return errors.New("limits.tokens cannot be enforced on the host's network, where a unit reaches any model unseen; use the network mode proxy")
	}
	g.outside, g.badProxy = newOutside(g.work, host, g.options.LookupEnv)
	g.transports = g.outside.newTransports(g.options.Authorities)
	if g.badProxy != nil && (g.network.Mode == policy.ProxyNetwork || len(g.network.Routes) > 0) {
		return g.badProxy
	}
	for _, settings := range g.network.Routes {
		r, err := g.newRoute(settings)
		if err != nil {
			return fmt.Errorf("model route %s: %w", settings.Name, err)
		}
		g.routes = append(g.routes, r)
	}
	if g.sharesHost() {
		// The unit's ports are the host's already.
		return nil
	}
	for port, inUnit := range g.network.Ports() {
		if err := g.bindPublished(port, inUnit); err != nil {
			return err
		}
	}
	return nil
}

// Start begins to serve, and returns the variables that lead the unit's
// programs to the proxy and the routes. Serving ends with Close, not with ctx.
func (g *Gateway) Start(ctx context.Context, unit Inside) (map[string]string, error) {
	g.inside = unit
	env := map[string]string{}
	if g.network.Mode == policy.ProxyNetwork {
		// The fixed ports go first, so that no chosen one can take their place.
		if err := g.forward(ctx, g.reach()); err != nil {
			return nil, err
		}
	}
	if g.network.Mode == policy.ProxyNetwork || len(g.services()) > 0 {
		var err error
		if env, err = g.startProxy(ctx); err != nil {
			return nil, fmt.Errorf("open the proxy's port in the unit: %w", err)
		}
	}
	for _, r := range g.routes {
		listener, err := g.listenAnywhere(ctx)
		if err != nil {
			return nil, fmt.Errorf("open the port of model route %s in the unit: %w", r.Name, err)
		}
		g.serveHTTP(g.bound(listener, g.outbound), r)
		maps.Copy(env, r.variables(listener.Addr().String()))
	}
	if !g.sharesHost() {
		// Without it the unit reaches less, never more.
		g.noResolver = g.divert(ctx)
	}
	for _, p := range g.published {
		g.servePublished(p)
	}
	return env, ctx.Err()
}

func (g *Gateway) sharesHost() bool { return g.network.Mode == policy.HostNetwork }

// reach lists the hosts on the allow list, and those of the APIs.
func (g *Gateway) reach() allowList { return slices.Concat(g.permits.list(), g.services().hosts()) }

// listenAnywhere leaves the published ports free for the unit's own servers.
func (g *Gateway) listenAnywhere(ctx context.Context) (net.Listener, error) {
	listener, err := g.inside.Listen(ctx, netip.AddrPortFrom(loopback.Localhost(), 0))
	if err != nil {
		return nil, err
	}
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	if g.publishes(port) {
		defer listener.Close()
		return g.listenAnywhere(ctx)
	}
	g.ownPorts = append(g.ownPorts, port)
	return listener, nil
}

// Close ends every connection, frees the published ports, and waits for the
// gateway's goroutines. What the unit has sent gets up to two seconds to leave.
func (g *Gateway) Close() {
	g.flush()
	g.work.end()
}

func (g *Gateway) record(kind audit.Kind, event audit.Event) {
	event.Kind, event.Source = kind, audit.FromProxy
	g.options.Observer.Record(event)
}

func (g *Gateway) recordAllowed(t target, entry policy.Host) {
	g.record(audit.NetAllowed, audit.Event{Host: t.String(), Rule: target{entry.Name, entry.Port}.String(), Origin: entry.Origin.String()})
}

func portString(port uint16) string { return strconv.Itoa(int(port)) }
