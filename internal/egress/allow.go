package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
)

// target is where a connection is to go: a lower-case name or a canonical
// address, and a port.
type target struct {
	name string
	port uint16
}

var errBadTarget = errors.New("not a host name or address with a port")

// targetOf accepts one spelling for each host, so that the allow list and the
// resolver cannot read a name differently.
func targetOf(u *url.URL) (target, error) {
	number, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPort(u.Scheme)), 10, 16)
	if err != nil || number == 0 {
		return target{}, errBadTarget
	}
	if address, err := netip.ParseAddr(u.Hostname()); err == nil && address.Zone() == "" {
		return target{address.Unmap().String(), uint16(number)}, nil
	}
	name, ok := canonicalName(u.Hostname())
	if !ok {
		return target{}, errBadTarget
	}
	return target{name, uint16(number)}, nil
}

func canonicalName(spelled string) (name string, ok bool) {
	name = strings.TrimSuffix(spelled, ".")
	return strings.ToLower(name), len(name) <= 253 && !slices.ContainsFunc(strings.Split(name, "."), badLabel)
}

func defaultPort(scheme string) string {
	return map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[scheme]
}

func badLabel(label string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	return label == "" || len(label) > 63 || strings.Trim(label, letters) != ""
}

// address is the target as a dialer takes it.
func (t target) address() string { return net.JoinHostPort(t.name, portString(t.port)) }

// String is the target as the allow list takes it.
func (t target) String() string {
	if t.port == 0 || slices.Contains(webPorts, t.port) {
		return t.name
	}
	return t.address()
}

// webPorts are what an entry with no port allows.
var webPorts = []uint16{80, 443}

type allowList []policy.Host

func portsOf(entry policy.Host) []uint16 {
	if entry.Port == 0 {
		return webPorts
	}
	return []uint16{entry.Port}
}

// find returns the first entry that allows t, on any port if t has none. No connection lacks one.
func (l allowList) find(t target) (policy.Host, bool) {
	for _, entry := range l {
		if (t.port == 0 || slices.Contains(portsOf(entry), t.port)) && covers(entry.Name, t.name) {
			return entry, true
		}
	}
	return policy.Host{}, false
}

func (l allowList) has(t target) bool {
	_, listed := l.find(t)
	return listed
}

// addresses returns the listed addresses that are not also the unit's own.
func (l allowList) addresses() (found []netip.Addr) {
	for _, entry := range l {
		address, err := netip.ParseAddr(entry.Name)
		own := slices.Contains(bothLoopbacks(), address)
		// A unit could not name the interface of a link-local IPv6 address.
		routable := address.IsGlobalUnicast() || address.IsLoopback() || address.Is4() && address.IsLinkLocalUnicast()
		if err == nil && routable && !own && !slices.Contains(found, address) {
			found = append(found, address)
		}
	}
	return found
}

func covers(pattern, name string) bool {
	if address, err := netip.ParseAddr(name); err == nil {
		listed, err := netip.ParseAddr(pattern)
		return err == nil && listed.Unmap() == address
	}
	if suffix, wild := strings.CutPrefix(pattern, "*"); wild {
		return strings.HasSuffix(name, suffix)
	}
	return pattern == name
}

// reachable keeps those addresses of t that are public, or listed themselves.
func (l allowList) reachable(t target, addresses []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addresses), func(address netip.Addr) bool {
		return !l.has(target{address.String(), t.port}) && !public(address) && t.name != "localhost"
	})
}

// public says whether an address lies beyond this machine and its networks.
func public(address netip.Addr) bool {
	b := address.As16()
	within := func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(address) }
	switch {
	case !address.IsGlobalUnicast() || address.IsPrivate():
		return false
	case address.Is4():
		return !slices.ContainsFunc([]string{
			"0.0.0.0/8",        // this network
			"100.64.0.0/10",    // carrier NAT, Tailscale, Alibaba's metadata service
			"168.63.129.16/32", // Azure's host agent
			"192.0.0.0/24",     // protocol assignments, Oracle's metadata service
			"240.0.0.0/4",      // reserved, and used inside data centres
		}, within)
	case within("64:ff9b::/96"): // NAT64
		return public(netip.AddrFrom4([4]byte(b[12:])))
	case within("2002::/16"): // 6to4
		return public(netip.AddrFrom4([4]byte(b[2:6])))
	}
	return within("2000::/3") && !within("2001::/32") // Teredo
}

// permits is the allow list as it stands, and what has to hear of a change to it.
type permits struct {
	mu sync.Mutex
	// entries is replaced, never changed.
	entries allowList
	watches map[*watch]bool
}

type watch struct {
	holds  func(allowList) bool
	cancel context.CancelCauseFunc
}

func (p *permits) list() allowList {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.entries
}

func (p *permits) set(entries allowList) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = entries
	for w := range p.watches {
		if !w.holds(entries) {
			w.cancel(loopback.ErrCut)
		}
	}
}

// while returns a context that lasts as long as something holds for the list.
func (p *permits) while(parent context.Context, holds func(allowList) bool) (ctx context.Context, done func()) {
	w := &watch{holds: holds}
	ctx, w.cancel = context.WithCancelCause(parent)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !holds(p.entries) {
		w.cancel(loopback.ErrCut)
	}
	if p.watches == nil {
		p.watches = map[*watch]bool{}
	}
	p.watches[w] = true
	return ctx, func() {
		w.cancel(nil)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watches, w)
	}
}
