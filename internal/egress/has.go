package egress

import (
	"slices"

	"agent-supervisor/policy"
)

// Lists says whether the allow list has a host by this very name, with all of its ports.
func (g *Gateway) Lists(host policy.Host) bool {
	named := slices.DeleteFunc(slices.Clone(g.permits.list()), func(entry policy.Host) bool { return entry.Name != host.Name })
	return Covers(named, host)
}

// ServesDownload says whether the unit may download from a place.
func (g *Gateway) ServesDownload(d policy.Download) bool {
	return g.hasDownload(Downloads([]policy.Download{d})[0])
}

// Publishes says whether a port of the host leads to a port of the unit.
func (g *Gateway) Publishes(port, inUnit uint16) bool {
	g.changing.Lock()
	defer g.changing.Unlock()
	p := g.published[port]
	return p != nil && p.inUnit == inUnit
}
