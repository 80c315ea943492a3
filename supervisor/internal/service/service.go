package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/missing"
)

// service is one of a group. Each channel is closed when it has come that far, and publishes the fields below it.
type service struct {
	Plan
	group *Group

	created   chan struct{}
	box       *sandbox.Box
	guards    *mounts.Plan
	createErr error

	started  chan struct{}
	deadline time.Time

	// settled is for one that is ready or has failed, and ended also for one that never ran.
	settled, ended chan struct{}
	// reported says that its end is on record. It needs the group's lock.
	reported bool

	// opened holds the ports that have been seen to take a connection.
	opened sync.Map
	tail   missing.Tail
}

func newService(g *Group, plan Plan) *service {
	return &service{Plan: plan, group: g, created: make(chan struct{}), started: make(chan struct{}), settled: make(chan struct{}), ended: make(chan struct{})}
}

func (s *service) create(ctx context.Context, launcher sandbox.Launcher) {
	defer close(s.created)
	config, err := s.Prepare()
	if err != nil {
		s.createErr = err
		return
	}
	config.Observer = observer{s.group.unit, s.Name}
	var steps errgroup.Group
	steps.Go(func() (err error) {
		s.box, err = sandbox.Create(ctx, launcher, config)
		return err
	})
	steps.Go(func() (err error) {
		s.guards, err = config.Layout.Plan(ctx)
		return err
	})
	s.createErr = steps.Wait()
}

// start returns when the service is ready, or when waiting ends.
func (s *service) start(ctx, waiting context.Context, canaries map[string][]byte) *Failure {
	err := s.confine(ctx, canaries)
	for _, name := range s.After {
		err = cmp.Or(err, await(waiting, s.group.byName[name].settled))
	}
	if err = cmp.Or(err, waiting.Err()); err == nil {
		err = s.spawn(ctx)
	}
	if err != nil {
		close(s.ended)
		return &Failure{Service: s.Name, What: "cannot start: " + text.Line(err.Error())}
	}
	return s.awaitReady(waiting)
}

func await(ctx context.Context, closed <-chan struct{}) error {
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *service) confine(ctx context.Context, canaries map[string][]byte) error {
	<-s.created
	if s.createErr != nil {
		return s.createErr
	}
	if err := s.box.Guard(ctx, s.guards, canaries); err != nil {
		return err
	}
	if err := s.box.Start(ctx, s.Planted...); err != nil {
		return err
	}
	if len(s.group.services) == 1 {
		return nil
	}
	return s.group.relay.ByName(ctx, s.box.Socket)
}

func (s *service) spawn(ctx context.Context) error {
	stored, file, err := s.group.unit.Store(s.Name)
	if err != nil {
		return err
	}
	// A command that has started must be seen to its end, whatever becomes of ctx.
	ctx = context.WithoutCancel(ctx)
	process, err := s.box.Spawn(ctx, s.Main)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	s.deadline = time.Now().Add(s.Timeout)
	close(s.started)
	s.group.watching.Go(func() {
		defer close(s.ended)
		defer file.Close()
		s.judgeEnd(s.attend(ctx, process, func(stream string) io.Writer { return io.MultiWriter(&s.tail, stored(stream)) }))
	})
	return nil
}

// attend passes on what a process prints, redacted, and returns its status.
func (s *service) attend(ctx context.Context, process *sandbox.Process, to func(stream string) io.Writer) int {
	var copying sync.WaitGroup
	defer copying.Wait()
	process.Stdin.Close()
	for _, output := range process.Outputs {
		copying.Go(func() {
			redactor := s.group.unit.Redact(s.Name, to(output.Stream))
			// The log reports its own failure.
			_ = errors.Join(output.CopyTo(redactor), redactor.Close())
		})
	}
	status, _ := process.Wait(ctx) // A box that was killed has the status that says so.
	return status
}

func (s *service) judgeEnd(status int) {
	how := fmt.Sprint("exited with ", status)
	if status == 0 && (s.Once || s.MayEnd) {
		s.group.report(s, how, nil)
		return
	}
	if s.box.OutOfMemory() {
		how = "ran out of memory"
	}
	s.group.report(s, how, &Failure{Service: s.Name, What: how, Output: s.tail.String()})
}

// Failure is a service's end, or its failure to start or to get ready.
type Failure struct {
	Service, What string
	// Output is the end of what it printed, redacted.
	Output string
}

// Error is safe to show.
func (f *Failure) Error() string {
	words := fmt.Sprintf("the service %s %s", f.Service, f.What)
	if lines := lastLines(f.Output, 15); lines != "" {
		return words + "; its last lines:" + lines
	}
	return words
}

// lastLines sets each apart, so that none can pass for the supervisor's own.
func lastLines(output string, most int) (quoted string) {
	const longest = 400
	lines := slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	for _, line := range lines[max(0, len(lines)-most):] {
		quoted += "\n  | " + text.Cut(text.Line(strings.TrimRight(strings.ReplaceAll(line, "\t", " "), "\r")), longest)
	}
	return quoted
}

// observer passes on what a service was refused. What the host does meanwhile is in the unit's own events.
type observer struct {
	sandbox.Observer
	service string
}

func (o observer) Record(e audit.Event) {
	if e.Kind.Blocked() || e.Kind == audit.HiddenRead || e.Exposed {
		e.Service = o.service
		o.Observer.Record(e)
	}
}

func (o observer) Failed(err error) { o.Observer.Failed(o.name(err)) }

func (o observer) Lost(err error) { o.Observer.Lost(o.name(err)) }

func (o observer) name(err error) error { return fmt.Errorf("in the service %s: %w", o.service, err) }

// Did drops what goes with the service.
func (observer) Did(audit.Activity) {}
