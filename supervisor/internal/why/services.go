package why

import (
	"cmp"
	"fmt"

	"agent-supervisor/policy"
)

// services keeps an agent from trying to start its own with Docker.
func services(p *policy.Policy) string {
	var named []string
	for _, s := range p.Services {
		switch {
		case s.Once:
		case len(s.Ports) == 0:
			named = append(named, s.Name)
		default:
			port := s.Ports[0]
			named = append(named, fmt.Sprintf("%s:%d (also localhost:%d)", s.Name, port.Port, cmp.Or(port.Local, port.Port)))
		}
	}
	if len(named) == 0 {
		return ""
	}
	return fmt.Sprintf("These services run already, for you alone, and their data goes when you end: %s.\n", list(named))
}
