package supervisor

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/recorder"
	"agent-supervisor/internal/state"
	"agent-supervisor/supervisor/internal/allowed"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// record is a unit's audit log, and those who follow it.
type record struct {
	ending  *ending
	console *console

	site kit.Site
	// running is the lock that says that the unit's supervisor is alive.
	running *os.File
	// start and opening are what the log begins with. The steps add to them as they learn more.
	start   audit.Start
	opening []func()
	// open writes the beginning, once. A run that is refused gets a log too.
	open func() error
	log  *recorder.Log
	// syncing puts the unit's record on disk while the start goes on.
	syncing errgroup.Group

	leavings      leavings
	deedObservers []func(audit.Activity)

	mu        sync.Mutex
	events    []audit.Event
	grown     chan struct{}
	listeners []func(audit.Event)
	observers []func(audit.Event)
}

func (r *record) init(e *ending, c *console) {
	r.ending, r.console, r.grown = e, c, make(chan struct{})
	r.open = func() error { return errNoLog }
}

var errNoLog = errors.New("the run was refused before it had a log")

func (r *record) begin(p *plan, user *audit.User, running *os.File) {
	r.site, r.running, r.open = p.Site, running, sync.OnceValue(r.create)
	r.start = audit.Start{
		Name: p.Unit.Name, Workload: p.Policy.Name, Labels: p.Unit.Labels, Workspace: p.Policy.Workspace, Image: p.Policy.Image,
		Mode: string(p.Policy.Mode), Network: string(p.Policy.Network.Mode), Ports: p.Policy.Network.Ports(), Guard: string(p.guard),
		User: user, Policy: allowed.By(p.Policy),
		// Until the secrets are known, the arguments cannot be cleared of them.
		Command: p.argv[:1],
	}
}

// userOf is the caller, unless the options name someone else.
func userOf(o Options, c caller.User) *audit.User {
	if o.User != nil {
		return o.User
	}
	user := &audit.User{Name: c.Account(), UID: &c.UID}
	if c.Sudo {
		user.Via = "sudo"
	}
	return user
}

func (r *record) create() (err error) {
	r.log, err = recorder.Create(r.site.State, r.site.Unit, recorder.Options{Redact: r.console.redact, OnRecord: r.written, OnFailure: r.ending.fail})
	if err != nil {
		return err
	}
	r.log.SetIdentity(r.console.identity())
	r.log.Append(audit.Event{Kind: audit.UnitStart, Start: &r.start})
	for _, write := range r.opening {
		write()
	}
	if err := r.log.Err(); err != nil {
		return err
	}
	if err := r.site.Unit.Publish(); err != nil {
		return fmt.Errorf("cannot record the unit: %w", err)
	}
	r.syncing.Go(r.site.Unit.Sync)
	return nil
}

// Record, Did, Failed and Lost are for the box.
func (r *record) Record(e audit.Event) {
	r.log.Append(e)
	r.leavings.note(e)
	r.mu.Lock()
	observers := r.observers
	r.mu.Unlock()
	for _, observe := range observers {
		observe(e)
	}
}

func (r *record) Did(a audit.Activity) {
	r.log.Did(a)
	for _, observe := range r.deedObservers {
		observe(a)
	}
}

// observeActivity has f called with each deed, not redacted. Call it before the unit starts. f must not block.
func (r *record) observeActivity(f func(audit.Activity)) {
	r.deedObservers = append(r.deedObservers, f)
}

func (r *record) Failed(err error) { r.ending.fail(err) }

func (r *record) Lost(err error) { r.ending.stop(protectionLost, err) }

// observe has f called with each later event as it comes: not redacted, and before repeats are folded.
func (r *record) observe(f func(audit.Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observers = append(r.observers, f)
}

// listen has f called with each later record, redacted and in order. It must not block, nor append to the log.
func (r *record) listen(f func(audit.Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(r.listeners, f)
}

func (r *record) written(e audit.Event) {
	r.console.event(e)
	r.mu.Lock()
	r.events = append(r.events, e)
	close(r.grown)
	r.grown = make(chan struct{})
	listeners := r.listeners
	r.mu.Unlock()
	for _, listener := range listeners {
		listener(e)
	}
}

// soFar returns the records, with all repeats that have been counted.
func (r *record) soFar() []audit.Event {
	r.log.WriteRepeats()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

func (r *record) follow(ctx context.Context, done <-chan struct{}) iter.Seq[audit.Event] {
	return func(yield func(audit.Event) bool) {
		for events := range r.batches(ctx, done) {
			for _, e := range events {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// batches yields the records from the first, each time all that have come since.
func (r *record) batches(ctx context.Context, done <-chan struct{}) iter.Seq[[]audit.Event] {
	return func(yield func([]audit.Event) bool) {
		for next, last := 0, false; ; {
			r.mu.Lock()
			events, grown := r.events[next:], r.grown
			r.mu.Unlock()
			next += len(events)
			if !yield(events) || last {
				return
			}
			select {
			case <-grown:
			case <-done:
				last = true
			case <-ctx.Done():
				return
			}
		}
	}
}

// seal ends the log with the verdict, and returns its totals.
func (r *record) seal(exit *audit.Exit) (totals map[audit.Kind]uint64) {
	defer r.running.Close()
	if err := r.open(); err != nil && !errors.Is(err, errNoLog) {
		r.ending.fail(err)
		// Nothing has run, and a log without its unit would pass for one that somebody hid.
		defer func() { r.ending.fail(state.Remove(r.site.Unit.Dir)) }()
	}
	r.ending.fail(r.syncing.Wait())
	r.ending.decide(exit)
	if r.log != nil {
		totals = r.log.Totals()
		r.ending.fail(r.log.Close(*exit))
		r.ending.decide(exit)
	}
	return totals
}
