// Package notify runs the user's notification command, so that nothing waits for it.
package notify

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"agent-supervisor/internal/program"
	"agent-supervisor/internal/text"
)

const (
	// Patience is how long the command may take.
	Patience = 30 * time.Second
	// turn is how long one run of it waits for the one before, to keep them in order.
	turn = time.Second
	// Of each event, burst are sent at once, and then one in each interval.
	burst    = 5
	interval = time.Minute

	textVariable = "SUPERVISOR_TEXT"
)

// Command is the user's notification command.
type Command struct {
	Argv []string
	Home string
	// Host is asked for each run, since a unit can be given more to write.
	Host func() program.Host
}

// Check says why the command would not be run.
func (c Command) Check() error {
	host := c.Host()
	for _, word := range c.Argv {
		if program.LeadsInto(word, c.Home, host.Writable) {
			return fmt.Errorf("it is not run, since the unit can change what %q names; move that out of the workspace and the writable mounts", text.Cut(word, maxField))
		}
	}
	if _, err := host.Find(c.Argv[0]); err != nil {
		return fmt.Errorf("%s: %w", c.Argv[0], err)
	}
	return nil
}

func (c Command) start(ctx context.Context, n Notification) (wait func() error) {
	line, err := text.JSON(n)
	if err = errors.Join(err, c.Check()); err != nil {
		return func() error { return err }
	}
	call := program.Call{Argv: slices.Clone(c.Argv), Input: append(line, '\n'), Env: []string{
		textVariable + "=" + n.Text, "SUPERVISOR_EVENT=" + string(n.Event), "SUPERVISOR_ID=" + n.ID, "SUPERVISOR_NAME=" + n.Name,
	}}
	// A command of more words says where the text goes: curl would take a further one for an address.
	if len(call.Argv) == 1 {
		call.Argv = append(call.Argv, n.Text)
	} else if i := slices.Index(call.Argv[1:], "$"+textVariable); i >= 0 {
		call.Argv[i+1] = n.Text
	}
	// sudo drops the variable by which a program finds the desktop.
	dir := fmt.Sprint("/run/user/", os.Getuid())
	if _, err := os.Stat(dir); err == nil && os.Getenv("XDG_RUNTIME_DIR") == "" {
		call.Env = append(call.Env, "XDG_RUNTIME_DIR="+dir)
	}
	return c.Host().Start(ctx, call)
}

// Notifier sends one unit's notifications. It is safe for concurrent use.
type Notifier struct {
	// start and failed are called from goroutines of their own.
	start  func(context.Context, Notification) (wait func() error)
	failed func(error)
	// hurried is closed when no run may wait for its turn any more.
	hurried           chan struct{}
	starting, running sync.WaitGroup

	mu     sync.Mutex
	closed bool
	lanes  map[Event]*lane
	// previous is closed when the latest run has had its turn.
	previous chan struct{}
}

// lane paces the notifications of one event, so that a flood of requests holds back no alert.
type lane struct {
	pace *rate.Limiter
	// held stands for all that wait for the timer.
	held  *Notification
	timer *time.Timer
}

// New returns a notifier that passes each failure of the command to failed.
func New(c Command, failed func(error)) *Notifier {
	n := &Notifier{start: c.start, failed: failed, hurried: make(chan struct{}), lanes: map[Event]*lane{}, previous: make(chan struct{})}
	close(n.previous)
	return n
}

// Send returns at once.
func (n *Notifier) Send(next Notification) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return
	}
	if n.lanes[next.Event] == nil {
		n.lanes[next.Event] = &lane{pace: rate.NewLimiter(rate.Every(interval), burst)}
	}
	l := n.lanes[next.Event]
	if l.held != nil {
		l.join(next)
		return
	}
	delay := l.pace.Reserve().Delay()
	if delay == 0 {
		n.launch(next)
		return
	}
	l.held, l.timer = &next, time.AfterFunc(delay, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.release(l)
	})
}

// join keeps the latest request, or the most serious finding.
func (l *lane) join(next Notification) {
	more := l.held.More + 1
	if next.Finding == nil || next.Finding.Level.Above(l.held.Finding.Level) {
		l.held = &next
	}
	l.held.More = more
}

func (n *Notifier) release(l *lane) {
	if l == nil || l.held == nil {
		return
	}
	l.timer.Stop()
	if l.held.More > 0 {
		l.held.Text += fmt.Sprintf(" - and %d more", l.held.More)
	}
	n.launch(*l.held)
	l.held = nil
}

// launch needs mu.
func (n *Notifier) launch(next Notification) {
	previous, passed := n.previous, make(chan struct{})
	n.previous = passed
	n.starting.Add(1)
	n.running.Go(func() {
		select {
		case <-previous:
		case <-n.hurried:
		}
		pass := sync.OnceFunc(func() { close(passed) })
		defer pass()
		defer time.AfterFunc(turn, pass).Stop()
		ctx, cancel := context.WithTimeoutCause(context.Background(), Patience, fmt.Errorf("it was killed after %v", Patience))
		defer cancel()
		wait := n.start(ctx, next)
		n.starting.Done()
		if err := wait(); err != nil {
			n.failed(describe(err))
		}
	})
}

func describe(err error) error {
	failure, ok := errors.AsType[*program.Failure](err)
	switch {
	case !ok:
		return err
	case failure.Said == "":
		return fmt.Errorf("%s: %w", failure.Program, failure.Cause)
	}
	return fmt.Errorf("%s: %w: %s", failure.Program, failure.Cause, failure.Said)
}

// Close sends what was held back, and then the last ones. It waits for the command
// at most so long, and says whether that has ended. Every run has begun by then.
func (n *Notifier) Close(patience time.Duration, last ...Notification) (ended bool) {
	n.mu.Lock()
	n.closed = true
	n.release(n.lanes[OfRequest])
	n.release(n.lanes[OfFinding])
	for _, next := range last {
		n.launch(next)
	}
	n.mu.Unlock()
	done := make(chan struct{})
	go func() {
		n.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(patience):
	}
	close(n.hurried)
	n.starting.Wait()
	return false
}
