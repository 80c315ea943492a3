package relay

import (
	"fmt"
	"slices"
	"testing"

	"agent-supervisor/policy"
)

func TestWhoGetsAPortOfLocalhost(t *testing.T) {
	type ports = []policy.ServicePort
	for name, c := range map[string]struct {
		a, b  ports
		given []string
		notes int
	}{
		"each its own":           {ports{{Port: 1}}, ports{{Port: 2}}, []string{"1 a:1", "2 b:2"}, 0},
		"the first of two":       {ports{{Port: 1}}, ports{{Port: 1}}, []string{"1 a:1"}, 1},
		"one that asks wins":     {ports{{Port: 1}}, ports{{Port: 2, Local: 1}}, []string{"1 b:2"}, 1},
		"one port, moved apart":  {ports{{Port: 1, Local: 1}}, ports{{Port: 1, Local: 2}}, []string{"1 a:1", "2 b:1"}, 0},
		"listed twice, no notes": {ports{{Port: 1}, {Port: 1, Local: 1}}, nil, []string{"1 a:1"}, 0},
	} {
		all, notes := locals([]Target{{Name: "a", Ports: c.a}, {Name: "b", Ports: c.b}})
		var given []string
		for _, l := range all {
			given = append(given, fmt.Sprintf("%d %s:%d", l.Local, l.target.Name, l.Port))
		}
		if !slices.Equal(given, c.given) || len(notes) != c.notes {
			t.Errorf("%s: %q, with the notes %q", name, given, notes)
		}
	}
}
