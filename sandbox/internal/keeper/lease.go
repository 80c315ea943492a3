package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/inherit"
	"agent-supervisor/internal/stall"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/internal/guard"
)

const (
	// patience bounds every wait on containerd or the keeper.
	patience      = time.Minute
	retryInterval = 2 * time.Millisecond
)

// ErrGone says that the keeper ended while it was needed.
var ErrGone = errors.New("the daemon ended unexpectedly; the next run starts a new one")

// Lease is a connection to the keeper.
type Lease struct {
	// Lost is closed when the connection ends.
	Lost chan struct{}

	conn    *wire.Conn[request, reply]
	keeper  int // its process id
	calling sync.Mutex
	replies chan answer
	// owed says that a call gave up on its reply, which is still to come.
	owed bool
}

// answer is a reply, with the files that came with it.
type answer struct {
	reply
	files []*os.File
}

// Prepare does ahead of time what delays the first Acquire in a process.
func Prepare() { wire.Prepare[request]() }

// Acquire leases a place for one unit from the keeper in dir, starting it if need be. If that one
// was started under limits that this caller is free of, another stands beside it.
func Acquire(ctx context.Context, dir, address, unit string) (*Lease, error) {
	ask := request{Lease: unit, Needs: &needs{inherit.Own(), OOMScore()}}
	lease, err := acquire(ctx, dir, address, ask)
	for place := 2; errors.Is(err, errUnsuited); place++ {
		lease, err = acquire(ctx, fmt.Sprint(dir, ".", place), address, ask)
	}
	return lease, blameLimits(err)
}

var errUnsuited = errors.New("the daemon does not suit this caller")

func acquire(ctx context.Context, dir, address string, ask request) (*Lease, error) {
	ctx, cancel := stall.Watch(ctx, keeperRole, func() []int { return inCharge(dir) })
	defer cancel()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(retryInterval) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		lease, err := connect(dir)
		if errors.Is(err, ErrGone) {
			var started bool
			if started, err = launch(ctx, dir, address); started {
				ask.Needs = nil // No other could suit this caller better.
			}
			if err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		a, err := lease.call(ctx, ask)
		if a.Unsuited {
			err = errUnsuited
		} else if err == nil {
			return lease, nil
		}
		lease.Close()
		// A keeper that was just then going idle is simply replaced.
		if !errors.Is(err, ErrGone) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("the daemon did not answer; see %s", filepath.Join(dir, logFile))
}

func connect(dir string) (*Lease, error) {
	var socket *os.File
	err := caller.Privileged(func() error {
		own, err := openOwn(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return ErrGone
		} else if err != nil {
			return err
		}
		defer own.Close()
		if socket, err = wire.Dial(filepath.Join(dir, keeperSocket)); err != nil {
			return ErrGone
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	l := &Lease{conn: wire.New[request, reply](socket), Lost: make(chan struct{}), replies: make(chan answer, 1)}
	l.keeper, _ = wire.Peer(socket) // Without it, only patience ends a wait.
	go func() {
		defer close(l.Lost)
		defer close(l.replies)
		for {
			r, files, err := l.conn.Receive()
			if err != nil {
				return
			}
			l.replies <- answer{r, files}
		}
	}()
	return l, nil
}

func (l *Lease) call(ctx context.Context, r request) (answer, error) {
	l.calling.Lock()
	defer l.calling.Unlock()
	ctx, cancel := l.watch(ctx)
	defer cancel()
	if l.owed {
		if _, err := l.await(ctx); l.owed {
			return answer{}, err
		}
	}
	if ctx.Err() != nil {
		return answer{}, context.Cause(ctx)
	}
	if err := l.send(r); err != nil {
		return answer{}, err
	}
	return l.await(ctx)
}

// send goes on when its caller gives up: nothing can follow half a request, and the connection's
// end is the unit's. A long one waits to be read, so a stalled keeper does end it.
func (l *Lease) send(r request) error {
	ctx, cancel := l.watch(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() { l.conn.Close() })()
	if l.conn.Send(r) != nil {
		return cmp.Or(context.Cause(ctx), ErrGone)
	}
	return nil
}

// watch bounds a wait for the keeper, which has half as long for containerd.
func (l *Lease) watch(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*patience, errStalled)
	ctx, stop := stall.Watch(ctx, keeperRole, stall.Only(l.keeper))
	return ctx, func() { stop(); cancel() }
}

var errStalled = errors.New("the daemon does not answer; \"supervisor daemon status\" says where its log is")

func (l *Lease) await(ctx context.Context) (answer, error) {
	select {
	case <-ctx.Done():
		l.owed = true
		return answer{}, context.Cause(ctx)
	case a, ok := <-l.replies:
		l.owed = false
		if !ok {
			return a, ErrGone
		} else if a.Error != "" {
			return a, errors.New(a.Error)
		}
		return a, nil
	}
}

// Task is a unit's task, whose init waits for orders on Channel.
type Task struct {
	ID      string
	PID     int
	Channel *os.File
}

// Create gets the unit a task.
func (l *Lease) Create(ctx context.Context, o Order) (Task, error) {
	a, err := l.call(ctx, request{Create: &o})
	if err != nil {
		return Task{}, blameLimits(err)
	} else if len(a.files) != 1 {
		return Task{}, errors.New("the unit's channel did not arrive; this process may have too many open files")
	}
	return Task{a.Task, a.PID, a.files[0]}, nil
}

// Arm mounts guards in the task. The keeper does it because, rootless, only
// the keeper is in the user namespace that owns the task's mounts.
func (l *Lease) Arm(ctx context.Context, guards []guard.Mount) error {
	_, err := l.call(ctx, request{Arm: guards})
	return err
}

// Release takes guards out of the way in the task.
func (l *Lease) Release(ctx context.Context, paths []string) error {
	_, err := l.call(ctx, request{Release: paths})
	return err
}

// Attach adds a bind to the running task.
func (l *Lease) Attach(ctx context.Context, a guard.Addition) error {
	// A mount that was given up on must not appear later. So ask only a keeper that answers, and end the unit if it then does not.
	if _, err := l.call(ctx, request{Ping: true}); err != nil {
		return err
	}
	_, err := l.call(ctx, request{Attach: &a})
	if errors.Is(err, errStalled) || stalled(err, keeperRole) != nil {
		l.conn.Close()
	}
	return err
}

// Close has the keeper kill and delete the task, and does not wait for that.
func (l *Lease) Close() {
	_ = l.conn.Close()
	for late := range l.replies {
		_ = wire.CloseAll(late.files)
	}
	<-l.Lost
}

// Statuses describes the keepers that serve a state directory.
func Statuses(ctx context.Context, dir state.Dir) ([]Status, error) {
	statuses := []Status{}
	err := each(dir, func(l *Lease) error {
		answer, err := l.call(ctx, request{Status: true})
		if err == nil {
			statuses = append(statuses, answer.Status)
		}
		return err
	})
	return statuses, err
}

// Stop ends the keepers that serve a state directory, and waits for that.
// Without force, one that has running units refuses.
func Stop(ctx context.Context, dir state.Dir, force bool) error {
	return each(dir, func(l *Lease) error {
		if force && l.keeper > 0 {
			// If it is stopped and this fails, the call says so.
			_ = caller.Privileged(func() error { return syscall.Kill(l.keeper, syscall.SIGCONT) })
		}
		ctx, cancel := l.watch(ctx)
		defer cancel()
		_, err := l.call(ctx, request{Stop: &stop{Force: force}})
		if err != nil {
			return err
		}
		select {
		case <-l.Lost:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

func each(dir state.Dir, visit func(*Lease) error) error {
	user, err := caller.Current()
	if err != nil {
		return err
	}
	dirs, failures := filepath.Glob(prefix(dir, user) + "*")
	for _, dir := range dirs {
		lease, err := connect(dir)
		if err == nil {
			err = visit(lease)
			lease.Close()
		}
		if !errors.Is(err, ErrGone) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
