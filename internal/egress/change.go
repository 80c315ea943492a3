package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
)

// change runs f on a started gateway, alone, and keeps Close waiting for it.
func (g *Gateway) change(f func() error) error {
	if !g.work.enter() {
		return errors.New("the unit has ended")
	}
	defer g.work.leave()
	switch {
	case g.sharesHost():
		return errors.New("the unit shares the host's network, so it has no allow list, and its ports are the host's")
	case g.inside == nil:
		return errors.New("the unit has not started")
	}
	g.changing.Lock()
	defer g.changing.Unlock()
	return f()
}

// Allow adds hosts to the allow list: all of them, or none. A unit that began
// with no network has no proxy variables, and connects to them directly.
func (g *Gateway) Allow(ctx context.Context, hosts ...policy.Host) error {
	return g.change(func() error {
		after := slices.Clone(g.permits.list())
		for _, host := range hosts {
			if !slices.ContainsFunc(after, func(entry policy.Host) bool { return entry.Name == host.Name && entry.Port == host.Port }) {
				after = append(after, host)
			}
		}
		return g.widen(ctx, after, g.services())
	})
}

// widen prepares the unit's network for more hosts or APIs, and then lets it use them.
func (g *Gateway) widen(ctx context.Context, list allowList, apis services) error {
	if g.badProxy != nil {
		return g.badProxy
	}
	if g.diversion == nil && g.network.Mode != policy.ProxyNetwork {
		return fmt.Errorf("a unit that began with no network needs the kernel's nftables, with NAT, to get one (%w); start it again with --allow-host", g.noResolver)
	}
	reach := slices.Concat(list, apis.hosts())
	err := g.forward(ctx, reach)
	if err == nil && g.diversion != nil {
		err = g.goOnline(ctx, reach)
	}
	if err != nil {
		// Going back only closes ports, which cannot fail.
		_ = g.forward(ctx, g.reach())
		return err
	}
	g.served.Store(&apis)
	g.permits.set(list)
	return nil
}

// Allows says whether the allow list now covers all that the entry names.
func (g *Gateway) Allows(host policy.Host) bool { return Covers(g.permits.list(), host) }

// Covers is Allows for any list.
func Covers(list []policy.Host, host policy.Host) bool {
	return !slices.ContainsFunc(portsOf(host), func(port uint16) bool { return !allowList(list).has(target{host.Name, port}) })
}

// Revoke takes entries off the allow list, sites from their APIs, and downloads away. It cuts the connections that needed
// them. A host with no port stands for all of that host's entries. Nothing
// changes if no host is an entry, or if another entry would still allow one.
func (g *Gateway) Revoke(hosts []policy.Host, downloads []policy.Download) error {
	return g.change(func() error {
		after := slices.DeleteFunc(slices.Clone(g.permits.list()), func(entry policy.Host) bool {
			return slices.ContainsFunc(hosts, func(gone policy.Host) bool { return takesOff(gone, entry) })
		})
		apis := g.services().without(hosts).withoutDownloads(downloads)
		reach := slices.Concat(after, apis.hosts())
		for _, gone := range hosts {
			if entry, still := reach.find(target{gone.Name, gone.Port}); still {
				return fmt.Errorf("%s is allowed by the entry %s, and revoking cannot cut a hole in one; revoke that entry", spell(gone), spell(entry))
			}
		}
		if len(hosts) > 0 && len(reach) == len(g.reach()) {
			return fmt.Errorf("%s is not on the unit's allow list", spell(hosts[0]))
		}
		g.served.Store(&apis)
		g.permits.set(after)
		return g.forward(g.work.ctx, reach)
	})
}

func takesOff(gone, entry policy.Host) bool {
	return entry.Name == gone.Name && (gone.Port == 0 || gone.Port == entry.Port)
}

// spell returns an entry as it is written.
func spell(entry policy.Host) string {
	if entry.Port == 0 {
		return entry.Name
	}
	return target{entry.Name, entry.Port}.address()
}

// Publish joins a port of the host's loopback to a port of the unit.
func (g *Gateway) Publish(port, inUnit uint16) error {
	return g.change(func() error {
		if p := g.published[port]; p != nil && p.inUnit == inUnit {
			return nil
		}
		if err := g.bindPublished(port, inUnit); err != nil {
			return err
		}
		g.servePublished(g.published[port])
		return nil
	})
}

// Unpublish frees a published port of the host, and cuts its connections.
func (g *Gateway) Unpublish(port uint16) (inUnit uint16, err error) {
	err = g.change(func() error {
		p := g.published[port]
		if p == nil {
			return fmt.Errorf("the unit does not have the host's port %d", port)
		}
		inUnit = p.inUnit
		delete(g.published, port)
		p.cut(loopback.ErrCut)
		return p.listener.Close()
	})
	return inUnit, err
}
