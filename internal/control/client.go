package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"agent-supervisor/internal/inherit"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/internal/wire"
)

// ErrNotRunning is the error for a unit that has ended.
var ErrNotRunning = errors.New("is not running")

// dial waits for a unit that is still starting.
func dial(ctx context.Context, unit state.Unit) (*wire.Conn[Message, outcome], error) {
	ctx, cancel := unit.Watch(ctx)
	defer cancel()
	for ; unit.Running(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		} else if socket, err := wire.Dial(unit.Path(SocketName)); err == nil {
			// A supervisor that has been suspended would never answer.
			if pid, _ := wire.Peer(socket); pid > 0 && unit.Running() {
				_ = syscall.Kill(pid, syscall.SIGCONT)
			}
			return wire.New[Message, outcome](socket), nil
		} else if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("unit %s %w", unit.ID, ErrNotRunning)
}

// ask sends a first message, and returns its answer. The connection is open unless there is an error.
func ask(ctx context.Context, unit state.Unit, m Message) (*wire.Conn[Message, outcome], outcome, error) {
	conn, err := dial(ctx, unit)
	if err != nil {
		return nil, outcome{}, err
	}
	ctx, cancel := unit.Watch(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	m.Version = m.needs()
	var o outcome
	if err = conn.Send(m); err == nil {
		o, _, err = conn.Receive()
	}
	if err == nil && o.Error == "" {
		return conn, o, nil
	}
	conn.Close()
	if err == nil {
		return nil, o, errors.New(o.Error)
	} else if ctx.Err() != nil {
		return nil, o, fmt.Errorf("unit %s does not answer: %w", unit.ID, context.Cause(ctx))
	}
	// A supervisor hangs up only when it is ending.
	return nil, o, fmt.Errorf("unit %s %w", unit.ID, ErrNotRunning)
}

// Inspect asks a running unit how it is.
func Inspect(ctx context.Context, unit state.Unit) (Inspection, error) {
	conn, o, err := ask(ctx, unit, Message{Inspect: true})
	if err == nil {
		conn.Close()
	}
	return o.Inspection, err
}

// Apply changes a running unit. There may be notes for the operator even with an error.
func Apply(ctx context.Context, unit state.Unit, change Update) (notes []string, err error) {
	conn, o, err := ask(ctx, unit, Message{Change: &change})
	if err == nil {
		conn.Close()
	}
	return o.Notes, err
}

// Undo passes a request to a running unit's undo, and returns the answer.
func Undo(ctx context.Context, unit state.Unit, request []byte) ([]byte, error) {
	conn, o, err := ask(ctx, unit, Message{Undo: request})
	if err == nil {
		conn.Close()
	}
	return o.Reply, err
}

// Stop asks a unit to end, has it killed after the grace, and waits for its verdict.
func Stop(ctx context.Context, unit state.Unit, grace time.Duration) error {
	conn, err := dial(ctx, unit)
	if errors.Is(err, ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.Send(Message{Version: 1, Stop: true, Grace: grace}) // It fails only if the unit is ending anyway.
	return unit.Wait()
}

// Exec runs a command in a unit, with this process's streams, and returns its status. It calls
// catch, for the signals to pass on, only once there is someone to pass them to.
func Exec(ctx context.Context, unit state.Unit, argv []string, traits inherit.Traits, catch func() <-chan os.Signal) (int, error) {
	conn, err := dial(ctx, unit)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	ctx, cancel := unit.Watch(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	signals := catch()
	// Through a pipe, the supervisor cannot go on reading our input after we have ended.
	input, typed, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	t := terminal.Find(os.Stdin, os.Stdout, os.Stderr)
	restore, err := t.Raw()
	if err != nil {
		return 0, err
	}
	defer restore()
	err = conn.Send(Message{Version: 1, Argv: argv, Terminal: t.Streams, Size: t.Size(), Traits: &traits}, input, os.Stdout, os.Stderr)
	input.Close()
	if err != nil {
		return 0, fmt.Errorf("unit %s %w", unit.ID, ErrNotRunning)
	}
	defer terminal.Feed(typed, os.Stdin)()
	go func() {
		for signal := range signals {
			_ = conn.Send(Message{Signal: signal.(syscall.Signal), Size: t.Size()})
		}
	}()
	o, _, err := conn.Receive()
	switch {
	case err != nil:
		return 0, cmp.Or(context.Cause(ctx), fmt.Errorf("unit %s %w any more", unit.ID, ErrNotRunning))
	case o.Error != "":
		return o.Status, errors.New(o.Error)
	}
	return o.Status, nil
}
