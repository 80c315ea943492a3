// Package relay carries connections to a unit's services. Each service has a
// network of its own, which nothing else enters and nothing leaves.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"

	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
)

// maxConnections bounds the descriptors that one listener can have the supervisor hold. Further connections wait.
const maxConnections = 2048

// addresses has one for each service.
func addresses() netip.Prefix { return netip.PrefixFrom(address(-1), 24) }

func address(index int) netip.Addr { return netip.AddrFrom4([4]byte{127, 54, 0, byte(index + 1)}) }

// Addresses says what each name of a service resolves to. Some clients put a name in lower case, and musl then would not find it.
func Addresses(services []policy.Service) map[string]netip.Addr {
	names := map[string]netip.Addr{}
	for i, s := range services {
		for _, name := range append([]string{s.Name}, s.Aliases...) {
			names[name], names[strings.ToLower(name)] = address(i), address(i)
		}
	}
	return names
}

// Target is a service, as its clients see it.
type Target struct {
	Name  string
	Ports []policy.ServicePort
	Dial  func(ctx context.Context, port uint16) (net.Conn, error)
	// Ended is closed once it has.
	Ended <-chan struct{}
}

// Relay serves the services of one unit.
type Relay struct {
	targets []Target
	ctx     context.Context
	cancel  context.CancelFunc
	serving sync.WaitGroup
}

// New takes the targets in the order of the services that Addresses was given.
func New(targets []Target) *Relay {
	r := &Relay{targets: targets}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Close ends every connection.
func (r *Relay) Close() {
	r.cancel()
	r.serving.Wait()
}

// ByName lets a network reach the services at their addresses, on any port.
func (r *Relay) ByName(ctx context.Context, from loopback.Socket) error {
	toAsked := func(listener net.Listener) { r.serve(listener, nil, r.dialAsked) }
	if from.DivertRange(ctx, addresses(), toAsked) == nil {
		return nil
	}
	// Without nftables only the known ports can be served.
	for i, t := range r.targets {
		for _, port := range distinct(t.Ports) {
			listener, err := from.Listen(ctx, netip.AddrPortFrom(address(i), port))
			if err != nil {
				return fmt.Errorf("open port %d of the service %s: %w", port, t.Name, err)
			}
			toAsked(listener)
		}
	}
	return nil
}

func distinct(ports []policy.ServicePort) (numbers []uint16) {
	for _, p := range ports {
		numbers = append(numbers, p.Port)
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

func (r *Relay) dialAsked(asked netip.AddrPort) (net.Conn, error) {
	for i, t := range r.targets {
		if address(i) == asked.Addr() {
			return t.Dial(r.ctx, asked.Port())
		}
	}
	return nil, syscall.EHOSTUNREACH
}

// local is a port of a service, and where the unit finds it on localhost.
type local struct {
	target *Target
	policy.ServicePort
}

// locals gives out the ports of localhost: first those that were asked for, and then each of the others to the first that has it.
func locals(targets []Target) (given []local, notes []string) {
	owners := map[uint16]string{}
	for _, asked := range []bool{true, false} {
		for i, t := range targets {
			for _, p := range t.Ports {
				at := cmp.Or(p.Local, p.Port)
				switch owner, taken := owners[at]; {
				case asked != (p.Local != 0) || owner == t.Name:
				case taken:
					notes = append(notes, fmt.Sprintf("localhost:%d leads to the service %s; the service %s is at %[3]s:%d", at, owner, t.Name, p.Port))
				default:
					owners[at] = t.Name
					given = append(given, local{&targets[i], policy.ServicePort{Port: p.Port, Local: at}})
				}
			}
		}
	}
	return given, notes
}

// OnLocalhost lets the unit reach the services' known ports on its own loopback. The notes say where it cannot.
func (r *Relay) OnLocalhost(ctx context.Context, unit loopback.Socket) (notes []string, err error) {
	given, notes := locals(r.targets)
	for _, l := range given {
		dial := func(netip.AddrPort) (net.Conn, error) { return l.target.Dial(r.ctx, l.Port) }
		listener, err := unit.Listen(ctx, netip.AddrPortFrom(loopback.Localhost(), l.Local))
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("the service %s needs port %d of localhost, which is also allowed as the host's own; drop one of the two", l.target.Name, l.Local)
		} else if err != nil {
			return nil, fmt.Errorf("open port %d for the service %s: %w", l.Local, l.target.Name, err)
		}
		r.serve(listener, l.target.Ended, dial)
		// A kernel without IPv6 has no client that tries it.
		if listener, err = unit.Listen(ctx, netip.AddrPortFrom(netip.IPv6Loopback(), l.Local)); err == nil {
			r.serve(listener, l.target.Ended, dial)
		}
	}
	return notes, nil
}

// serve listens until the relay is closed, or until a channel is.
func (r *Relay) serve(listener net.Listener, until <-chan struct{}, dial func(asked netip.AddrPort) (net.Conn, error)) {
	slots := make(chan struct{}, maxConnections)
	r.serving.Go(func() {
		defer listener.Close()
		select {
		case <-until:
		case <-r.ctx.Done():
		}
	})
	r.serving.Go(func() {
		defer listener.Close()
		for {
			slots <- struct{}{}
			near, err := loopback.Accept(listener)
			if err != nil {
				return
			}
			r.serving.Go(func() {
				defer func() { <-slots }()
				defer near.Close()
				far, err := dial(near.LocalAddr().(*net.TCPAddr).AddrPort())
				if err != nil {
					loopback.Reset(near)
					return
				}
				loopback.Join(r.ctx, near, far)
			})
		}
	})
}
