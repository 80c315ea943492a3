package keeper

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"agent-supervisor/internal/caller"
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

// Acquire leases a place for one unit from the keeper in dir, starting it if need be.
func Acquire(ctx context.Context, dir, address, unit string) (*Lease, error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(retryInterval) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		lease, err := connect(dir)
		if errors.Is(err, ErrGone) {
			if err = launch(ctx, dir, address); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		if _, err = lease.call(ctx, request{Lease: unit}); err == nil {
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
	// The keeper has as long for containerd.
	ctx, cancel := context.WithTimeoutCause(ctx, 2*patience, errStalled)
	defer cancel()
	if l.owed {
		if _, err := l.await(ctx); l.owed {
			return answer{}, err
		}
	}
	if l.conn.Send(r) != nil {
		return answer{}, ErrGone
	}
	return l.await(ctx)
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
		return Task{}, err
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

// Attach adds a bind to the running task.
func (l *Lease) Attach(ctx context.Context, a guard.Addition) error {
	_, err := l.call(ctx, request{Attach: &a})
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
		_, err := l.call(ctx, request{Stop: &stop{Force: force}})
		if err != nil {
			return err
		}
		select {
		case <-l.Lost:
			return nil
		case <-ctx.Done():
			return ctx.Err()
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
