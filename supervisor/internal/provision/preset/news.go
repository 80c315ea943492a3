package preset

import (
	"slices"
	"sync/atomic"

	"agent-supervisor/internal/agents"
	"agent-supervisor/policy"
)

// News is the one connection that an agent's program is bound to try as it starts, which is no act of its model.
type News struct {
	host  string
	tried atomic.Bool
}

// NewsOf returns that of the unit's command. Most have none, and then no host is ever due.
func NewsOf(p *policy.Policy) *News {
	a := agents.Named(p.Preset)
	if !isCommand(a, p) || slices.ContainsFunc(p.Command[1:], func(arg string) bool { return slices.Contains(a.Headless, arg) }) {
		return &News{}
	}
	return &News{host: a.News}
}

// Due says whether a connection to host would be that one.
func (n *News) Due(host string) bool { return host != "" && host == n.host && !n.tried.Load() }

// Take is Due for a connection that has been tried. It is true at most once.
func (n *News) Take(host string) bool { return n.Due(host) && !n.tried.Swap(true) }
