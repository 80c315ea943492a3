package egress

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"sync"

	"agent-supervisor/internal/loopback"
)

// addressMap gives each listed name that the unit looks up an address of its
// own. None is given twice, because a client may keep an answer for ever, and
// would then reach another host.
type addressMap struct {
	mu     sync.Mutex
	pool   netip.Prefix
	last   netip.Addr
	byName map[string]netip.Addr
	// hosts keeps the unit's spelling, in which a secret can still be redacted.
	hosts map[netip.Addr]string
}

func newAddressMap() *addressMap {
	return &addressMap{
		pool: netip.MustParsePrefix(loopback.Pool), last: netip.MustParseAddr(loopback.Resolver),
		byName: map[string]netip.Addr{}, hosts: map[netip.Addr]string{},
	}
}

// addListed has an address stand for itself, unless a name has it already.
func (b *addressMap) addListed(address netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hosts[address] = cmp.Or(b.hosts[address], address.String())
}

// isListed says whether the address is listed, or has been.
func (b *addressMap) isListed(address netip.Addr) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.hosts[address] == address.String()
}

// addressOf fails once the pool is used up.
func (b *addressMap) addressOf(spelled string) (netip.Addr, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if address, known := b.byName[spelled]; known {
		return address, true
	}
	for b.pool.Contains(b.last.Next()) {
		b.last = b.last.Next()
		if b.hosts[b.last] == "" {
			b.byName[spelled], b.hosts[b.last] = b.last, spelled
			return b.last, true
		}
	}
	return netip.Addr{}, false
}

// hostAt returns the host and port that an address stands for, or nil.
func (b *addressMap) hostAt(asked netip.AddrPort) *url.URL {
	b.mu.Lock()
	defer b.mu.Unlock()
	host, known := b.hosts[asked.Addr()]
	if !known {
		return nil
	}
	return &url.URL{Host: net.JoinHostPort(host, portString(asked.Port()))}
}
