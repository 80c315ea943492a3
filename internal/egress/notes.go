package egress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/policy"
)

// Notes says what the user should know of the network before the unit's
// command runs. Start and Allow may add to them.
func (g *Gateway) Notes() []string {
	if g.sharesHost() {
		return []string{"the unit shares the host's network: its connections are neither limited, recorded nor redacted"}
	}
	notes := g.modelNotes()
	if g.noResolver != nil && g.network.Mode == policy.ProxyNetwork && len(g.reach()) > 0 {
		notes = append(notes, fmt.Sprintf("only programs that use HTTPS_PROXY can reach the listed hosts; "+
			"the others need the kernel's nftables, with NAT (%v)", g.noResolver))
	}
	return notes
}

func (g *Gateway) modelNotes() []string {
	var models []target
	for _, r := range g.routes {
		models = append(models, r.target)
	}
	for _, name := range modelHosts {
		models = append(models, target{name, 443})
	}
	for _, entry := range g.permits.list() {
		if t := (target{entry.Name, cmp.Or(entry.Port, 443)}); g.hasModels(t) {
			models = append(models, t)
		}
	}
	var open []string
	for _, t := range models {
		if g.permits.list().has(t) && !g.serves(t) && !slices.Contains(open, t.String()) {
			open = append(open, t.String())
		}
	}
	if len(open) == 0 {
		return nil
	}
	if g.options.Meter.Limited() {
		return []string{fmt.Sprintf("with limits.tokens, no tunnel is opened to %s, since nothing in one can be counted; "+
			"use a model route or a credential", strings.Join(open, ", "))}
	}
	how := "goes"
	if len(g.routes) > 0 {
		how = "that skips the route goes"
	}
	return []string{fmt.Sprintf("model traffic to %s %s through a tunnel, unredacted", strings.Join(open, ", "), how)}
}

// Hints may explain why the unit's command failed. They name the first hosts
// that it missed without a finding.
func (g *Gateway) Hints() []string {
	g.hints.mu.Lock()
	defer g.hints.mu.Unlock()
	return slices.Clone(g.hints.lines)
}

const maxHints = 3

type hints struct {
	mu           sync.Mutex
	hosts, lines []string
}

func (h *hints) add(host, line string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.hosts) < maxHints && !slices.Contains(h.hosts, host) {
		h.hosts, h.lines = append(h.hosts, host), append(h.lines, line)
	}
}
