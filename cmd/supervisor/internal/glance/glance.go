// Package glance sums up a unit for a listing.
package glance

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// Glance is how a unit is doing. Its text is the unit's, and is not yet safe to show.
type Glance struct {
	// State is running, exited, or crashed if its supervisor left no verdict.
	State string `json:"state"`
	*audit.Exit
	// Branch is the one that the unit's workspace has checked out, or had at the end.
	Branch     string    `json:"branch,omitempty"`
	LastActive time.Time `json:"last_active,omitzero"`
	// Refused counts the refusals that are not noise.
	Refused uint64 `json:"refused"`
	// Usage hides the Exit's own, as a unit has it from its first request to a model.
	Usage *audit.Usage `json:"usage,omitempty"`
	// Ports has the unit's port for each published port of the host.
	Ports    map[uint16]uint16 `json:"ports,omitempty"`
	Services []Service         `json:"services,omitempty"`
}

// Service is how one of a unit's services is doing.
type Service struct {
	Name string `json:"name"`
	// State is starting, ready, ended if it has ended by itself, or stopped if it went with the unit.
	State string `json:"state"`
	// Detail says how it ended.
	Detail string `json:"detail,omitempty"`
}

func (g *Glance) note(e *audit.Event) {
	switch {
	case e.Kind.Blocked() && !e.Noise():
		g.Refused += e.Times()
	case e.Start != nil:
		maps.Copy(g.Ports, e.Ports)
		for _, name := range e.Services {
			g.Services = append(g.Services, Service{Name: name, State: "starting"})
		}
	case e.Policy != nil && e.Policy.Action == string(control.Revoke):
		for _, port := range e.Policy.Publish {
			delete(g.Ports, port)
		}
	case e.Policy != nil:
		for _, port := range e.Policy.Publish {
			g.Ports[port] = cmp.Or(e.Policy.Ports[port], port)
		}
	case e.Kind == audit.ServiceReady:
		g.update(Service{Name: e.Service, State: "ready"})
	case e.Kind == audit.ServiceEnded || e.Kind == audit.ServiceFailed:
		g.update(Service{Name: e.Service, State: "ended", Detail: e.Detail})
	}
}

func (g *Glance) update(now Service) {
	if i := slices.IndexFunc(g.Services, func(s Service) bool { return s.Name == now.Name }); i >= 0 {
		g.Services[i] = now
	}
}

// end takes away what only a running unit has.
func (g *Glance) end() {
	g.Ports = nil
	for i, s := range g.Services {
		if s.State != "ended" {
			g.Services[i].State = "stopped"
		}
	}
}

// Of reads all of a unit's log. The Glance is valid even with an error.
func Of(unit state.Unit) (Glance, error) {
	g := Glance{State: "running", Ports: map[uint16]uint16{}}
	logged := audit.Unit{Dir: unit.Dir}
	running := unit.Running()
	// A line that cannot be read is for "supervisor audit" to report.
	err := audit.Query{SkipSettings: true}.Read([]audit.Unit{logged}, func(_ audit.Unit, r *audit.Record) error {
		g.note(&r.Event)
		return nil
	})
	g.LastActive = LastActive(unit)
	var counting error
	g.Usage, counting = logged.Usage()
	if running || err != nil {
		g.Branch = branch(unit.Workspace)
		return g, errors.Join(err, counting)
	}
	g.end()
	g.State = "crashed"
	g.Exit, err = logged.Exit()
	if g.Exit != nil {
		g.State = "exited"
	}
	if g.Exit != nil && g.Changes != nil {
		g.Branch = g.Changes.Branch
	}
	return g, errors.Join(err, counting)
}

// LastActive is when the unit last printed, did, spent or was refused something.
func LastActive(unit state.Unit) (last time.Time) {
	for _, name := range []string{logfile.RecordsName, logfile.OutputName, logfile.ActivityName, logfile.UsageName} {
		if info, err := os.Stat(unit.Path(name)); err == nil && info.ModTime().After(last) {
			last = info.ModTime().UTC()
		}
	}
	return last
}

func branch(workspace string) string {
	home, _ := os.UserHomeDir() // It only ends the search early.
	return gitdir.Branch(workspace, home)
}
