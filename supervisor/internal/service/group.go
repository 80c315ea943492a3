// Package service runs the services of one unit: it starts them side by side,
// waits until they are ready, and says when one ends.
package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/relay"
)

// Plan is all that it takes to run one service.
type Plan struct {
	// Service has the ports that count, which may be its image's.
	policy.Service
	// Prepare makes the sources of its mounts, and returns its box's settings, less the observer.
	Prepare func() (sandbox.Config, error)
	Planted []sandbox.File
	Main    sandbox.Command
}

// Unit is what services need of their unit. It is first called by Start.
type Unit interface {
	sandbox.Observer
	// Redact returns a writer that takes the unit's secrets out of what a service prints.
	Redact(service string, to io.Writer) io.WriteCloser
	// Store returns where each stream of a service is kept.
	Store(service string) (streams func(stream string) io.Writer, file io.Closer, err error)
	// Say has a note shown, and Died a service's failure after the start.
	Say(string)
	Died(*Failure)
}

// Group is the services of one unit.
type Group struct {
	unit     Unit
	services []*service
	byName   map[string]*service
	relay    *relay.Relay

	creating, watching sync.WaitGroup

	mu sync.Mutex
	// onFailure depends on whether the group is starting, running or stopping.
	onFailure func(*Failure)
}

// Create begins to make the services' boxes, and does not wait. The caller must stop and close the group.
func Create(ctx context.Context, launcher sandbox.Launcher, plans []Plan, unit Unit) *Group {
	g := &Group{unit: unit, byName: map[string]*service{}}
	var targets []relay.Target
	for _, plan := range plans {
		s := newService(g, plan)
		g.services, g.byName[s.Name] = append(g.services, s), s
		targets = append(targets, relay.Target{Name: s.Name, Ports: s.Ports, Dial: s.dial, Ended: s.ended})
		g.creating.Go(func() { s.create(ctx, launcher) })
	}
	g.relay = relay.New(targets)
	return g
}

// Start returns once all are ready, or one has failed. With tolerant, it goes on without
// those that fail. Canaries holds the content of each canary file.
func (g *Group) Start(ctx context.Context, unit loopback.Socket, canaries map[string][]byte, tolerant bool) error {
	// The boxes keep ctx, so only the waiting ends at a failure.
	waiting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	g.setOnFailure(func(f *Failure) {
		if tolerant {
			g.unit.Say(fmt.Sprintf("going on without the service %s, which %s", f.Service, f.What))
		} else {
			fail(f)
		}
	})
	var starting sync.WaitGroup
	for _, s := range g.services {
		starting.Go(func() {
			defer close(s.settled)
			if f := s.start(ctx, waiting, canaries); f != nil && waiting.Err() == nil {
				g.report(s, f.What, f)
			}
		})
	}
	if err := g.open(ctx, unit); err != nil {
		fail(err)
	}
	starting.Wait()
	g.setOnFailure(g.unit.Died)
	return context.Cause(waiting)
}

// open gives the unit its ways to the services.
func (g *Group) open(ctx context.Context, unit loopback.Socket) error {
	notes, err := g.relay.OnLocalhost(ctx, unit)
	if err != nil {
		return err
	}
	for _, note := range notes {
		g.unit.Say(note)
	}
	return g.relay.ByName(ctx, unit)
}

func (g *Group) setOnFailure(f func(*Failure)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.onFailure = f
}

// report says once that a service has failed or ended, unless the group is stopping. The failure may be nil.
func (g *Group) report(s *service, how string, failure *Failure) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.onFailure == nil || s.reported {
		return
	}
	s.reported = true
	if failure == nil {
		g.unit.Record(audit.Event{Kind: audit.ServiceEnded, Service: s.Name, Detail: how})
		return
	}
	g.unit.Record(audit.Event{Kind: audit.ServiceFailed, Service: s.Name, Detail: how})
	g.onFailure(failure)
}

// Stop kills the services, and returns when all that they printed or were refused is recorded.
func (g *Group) Stop(ctx context.Context) (err error) {
	g.setOnFailure(nil)
	g.creating.Wait()
	for _, box := range g.boxes() {
		box.Kill()
	}
	g.relay.Close()
	for _, box := range g.boxes() {
		err = errors.Join(err, box.Finish(ctx))
	}
	if err == nil {
		g.watching.Wait()
	}
	return err
}

// Close follows Stop.
func (g *Group) Close() (err error) {
	for _, box := range g.boxes() {
		err = errors.Join(err, box.Close())
	}
	return err
}

func (g *Group) boxes() (boxes []*sandbox.Box) {
	for _, s := range g.services {
		if s.box != nil {
			boxes = append(boxes, s.box)
		}
	}
	return boxes
}
