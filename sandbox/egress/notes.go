package egress

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/policy"
)

// modelHosts serve the models of the agents that have presets.
var modelHosts = []string{
	"api.anthropic.com", "api.openai.com", "chatgpt.com", "openrouter.ai", "api.deepseek.com",
	"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "aiplatform.googleapis.com",
}

// Notes says what the user should know of the network before the unit starts.
func (g *Gateway) Notes() []string {
	if g.network.Mode == policy.HostNetwork {
		return []string{"the unit shares the host's network: its connections are neither limited, recorded nor redacted"}
	}
	var models []target
	for _, r := range g.routes {
		models = append(models, r.target)
	}
	for _, name := range modelHosts {
		models = append(models, target{name, 443})
	}
	var open []string
	for _, t := range models {
		if _, listed := g.allow.find(t); listed && !slices.Contains(open, t.String()) {
			open = append(open, t.String())
		}
	}
	if len(open) == 0 {
		return nil
	}
	how := "goes"
	if len(g.routes) > 0 {
		how = "that skips the route goes"
	}
	return []string{fmt.Sprintf("model traffic to %s %s through a tunnel, unredacted", strings.Join(open, ", "), how)}
}
