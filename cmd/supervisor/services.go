package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/images"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// openServicesFile is openWorkloadFile for the commands that must find the same services as a run.
func openServicesFile(name string) (*policy.File, policy.Caller, error) {
	file, c, err := openWorkloadFile(name)
	c.HasImage = images.Store(c.StateDir).Has
	return file, c, err
}

// checkedService is what a service is given. It names variables, and has none of their values.
type checkedService struct {
	Name  string   `json:"name"`
	Image string   `json:"image"`
	Ports []uint16 `json:"ports,omitempty"`
	Env   []string `json:"env,omitempty"`
	// Reads are paths from the workspace's root.
	Reads []string `json:"reads,omitempty"`
}

func describeServices(p *policy.Policy) (all []checkedService) {
	for _, s := range p.Services {
		described := checkedService{Name: s.Name, Image: s.Image, Env: slices.Sorted(maps.Keys(s.Env))}
		for _, port := range s.Ports {
			described.Ports = append(described.Ports, cmp.Or(port.Local, port.Port))
		}
		for _, view := range s.Views {
			rel, _ := safefs.Rel(p.Workspace, view.Source)
			described.Reads = append(described.Reads, cmp.Or(rel, "."))
		}
		all = append(all, described)
	}
	return all
}

func printServices(w io.Writer, services []checkedService) {
	for _, s := range services {
		parts := []string{"image " + s.Image}
		for _, port := range s.Ports {
			parts = append(parts, fmt.Sprint("localhost:", port))
		}
		if len(s.Env) > 0 {
			parts = append(parts, "variables "+strings.Join(s.Env, " "))
		}
		if len(s.Reads) > 0 {
			parts = append(parts, "reads "+text.Command(s.Reads))
		}
		fmt.Fprintf(w, "  service %s: %s\n", s.Name, text.Line(strings.Join(parts, ", ")))
	}
}
