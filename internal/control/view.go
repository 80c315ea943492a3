package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/internal/wire"
)

// Viewer is the supervisor's end of a connection to someone who watches the unit's terminal.
type Viewer struct {
	conn *wire.Conn[outcome, Message]
	// Size is that of the viewer's terminal when it came.
	Size terminal.Size
}

// InheritViewer takes the end that NewView made for this process, from its stdin.
func InheritViewer() (*Viewer, error) {
	fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	// Stdin must not keep the connection open once the viewer is closed.
	if err := errors.Join(unix.Dup3(int(null.Fd()), 0, 0), unix.SetNonblock(fd, true)); err != nil {
		return nil, err
	}
	conn := wire.New[outcome, Message](os.NewFile(uintptr(fd), "viewer"))
	first, _, err := conn.Receive()
	return &Viewer{conn, first.Size}, err
}

// Show waits until the viewer's socket has room for a frame.
func (v *Viewer) Show(f Frame) error { return v.conn.Send(outcome{Frame: f}) }

// Next returns what was typed or, if that is nothing, a new size.
func (v *Viewer) Next() (typed []byte, size terminal.Size, err error) {
	m, _, err := v.conn.Receive()
	return m.Input, m.Size, err
}

// Read makes a Viewer the Stdin of a run, which shows the unit to it from the start. It has no bytes of its own.
func (v *Viewer) Read([]byte) (int, error) { return 0, io.EOF }

// Close ends any Show or Next.
func (v *Viewer) Close() { v.conn.Close() }

// View is the viewer's end.
type View struct {
	conn *wire.Conn[Message, outcome]
	unit string
}

// NewView returns a view, and the stdin for the supervisor that it will show.
func NewView(size terminal.Size) (*View, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	v := &View{conn: wire.New[Message, outcome](os.NewFile(uintptr(fds[0]), "view"))}
	return v, os.NewFile(uintptr(fds[1]), "viewer"), v.Resize(size)
}

// Attach takes a running unit's terminal, from whoever has it.
func Attach(ctx context.Context, unit state.Unit, size terminal.Size) (*View, error) {
	conn, _, err := ask(ctx, unit, Message{Attach: true, Size: size})
	if err != nil {
		return nil, err
	}
	return &View{conn, unit.ID}, nil
}

// Next returns the next frame, or an error once there are no more.
func (v *View) Next() (Frame, error) {
	o, _, err := v.conn.Receive()
	v.unit = cmp.Or(v.unit, o.Frame.Start)
	return o.Frame, err
}

// Unit is the unit's ID. It is empty until the unit has started.
func (v *View) Unit() string { return v.unit }

// Type sends keys to the unit.
func (v *View) Type(keys []byte) error { return v.conn.Send(Message{Input: keys}) }

// Resize gives the unit's terminal a new size.
func (v *View) Resize(size terminal.Size) error { return v.conn.Send(Message{Size: size}) }

// Close leaves the unit running.
func (v *View) Close() { v.conn.Close() }
