package keeper

import (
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
	"agent-supervisor/mounts"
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
	// Dir is a directory for the unit's own use, which goes when its task does.
	Dir string
	// Lost is closed when the connection ends.
	Lost chan struct{}

	conn    *wire.Conn[request, reply]
	calling sync.Mutex
	replies chan reply
}

// Acquire leases a place for one unit from the keeper in dir, starting it if need be.
func Acquire(dir, address, unit string) (*Lease, error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(retryInterval) {
		lease, err := connect(dir)
		if errors.Is(err, ErrGone) {
			if err = launch(dir, address); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		if _, err = lease.call(request{Lease: unit}); err == nil {
			lease.Dir = filepath.Join(dir, unitsDir, unit)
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
	l := &Lease{conn: wire.New[request, reply](socket), Lost: make(chan struct{}), replies: make(chan reply, 1)}
	go func() {
		defer close(l.Lost)
		defer close(l.replies)
		for {
			r, _, err := l.conn.Receive()
			if err != nil {
				return
			}
			l.replies <- r
		}
	}()
	return l, nil
}

func (l *Lease) call(r request) (reply, error) {
	l.calling.Lock()
	defer l.calling.Unlock()
	if l.conn.Send(r) != nil {
		return reply{}, ErrGone
	}
	answer, ok := <-l.replies
	switch {
	case !ok:
		return answer, ErrGone
	case answer.Error != "":
		return answer, errors.New(answer.Error)
	}
	return answer, nil
}

// Create makes the unit's task, not yet started, and returns its init's process id.
func (l *Lease) Create(c Container) (int, error) {
	answer, err := l.call(request{Create: &c})
	return answer.PID, err
}

// Arm mounts guards in the task. The keeper does it because, rootless, only
// the keeper is in the user namespace that owns the task's mounts.
func (l *Lease) Arm(guards []mounts.Guard) error {
	_, err := l.call(request{Arm: guards})
	return err
}

// Start starts the task.
func (l *Lease) Start() error {
	_, err := l.call(request{Start: true})
	return err
}

// Close has the keeper kill and delete the task, and does not wait for that.
func (l *Lease) Close() { _ = l.conn.Close() }

// Statuses describes the keepers that serve a state directory.
func Statuses(dir state.Dir, user caller.User) ([]Status, error) {
	statuses := []Status{}
	err := each(dir, user, func(l *Lease) error {
		answer, err := l.call(request{Status: true})
		if err == nil {
			statuses = append(statuses, answer.Status)
		}
		return err
	})
	return statuses, err
}

// Stop ends the keepers that serve a state directory, and waits for that.
// Without force, one that has running units refuses.
func Stop(dir state.Dir, user caller.User, force bool) error {
	return each(dir, user, func(l *Lease) error {
		_, err := l.call(request{Stop: &stop{Force: force}})
		if err == nil {
			<-l.Lost
		}
		return err
	})
}

func each(dir state.Dir, user caller.User, visit func(*Lease) error) error {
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
