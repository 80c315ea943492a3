package control

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
)

// Command is a command that someone wants to run in the unit.
type Command struct {
	Message
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Messages brings the signals for the command.
	Messages <-chan Message
}

// Handler does what is asked. Exec's context is done once the caller has gone.
type Handler interface {
	Stop(grace time.Duration)
	Exec(context.Context, Command) (status int, err error)
	Inspect() Inspection
	// Update returns what the operator should be told.
	Update(context.Context, Update) (notes []string, err error)
	// Undo answers an encoded request, and may do so along with an error.
	Undo(request []byte) ([]byte, error)
	// Attach returns a function that takes over a viewer, or says why there is nothing to view.
	Attach() (func(*Viewer), error)
}

// Server is a supervisor's socket.
type Server struct {
	listener *os.File
	serving  sync.WaitGroup
	// closing ends the connections that have not yet said what they want.
	closing context.Context
	close   context.CancelFunc
}

// Listen creates the socket.
func Listen(unit state.Unit) (*Server, error) {
	listener, err := wire.Listen(unit.Path(SocketName))
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener}
	s.closing, s.close = context.WithCancel(context.Background())
	return s, nil
}

// Serve answers in the background until the server is closed. Until started is closed, all requests wait but that to stop.
func (s *Server) Serve(h Handler, started <-chan struct{}) {
	s.serving.Go(func() {
		for {
			socket, _, err := wire.Accept(s.listener)
			if err != nil {
				return
			}
			s.serving.Go(func() { s.attend(wire.New[outcome, Message](socket), h, started) })
		}
	})
}

func (s *Server) attend(conn *wire.Conn[outcome, Message], h Handler, started <-chan struct{}) {
	heard := context.AfterFunc(s.closing, func() { conn.Close() })
	first, files, err := conn.Receive()
	defer wire.CloseAll(files) //nolint:errcheck // the caller has its own copies
	if err == nil && !first.Stop {
		select {
		case <-started:
		case <-s.closing.Done():
			err = ErrNotRunning
		}
	}
	var o outcome
	switch {
	case !heard() || err != nil:
	case first.Stop:
		h.Stop(first.Grace)
	case first.Version > version:
		err = fmt.Errorf("the unit was started by an older supervisor, which speaks version %d of the control protocol and not %d; it can only be stopped", version, first.Version)
	case first.Inspect:
		o.Inspection = h.Inspect()
	case first.Change != nil:
		o.Notes, err = h.Update(s.closing, *first.Change)
	case first.Undo != nil:
		o.Reply, err = h.Undo(first.Undo)
	case first.Attach:
		var take func(*Viewer)
		if take, err = h.Attach(); err == nil && conn.Send(o) == nil {
			take(&Viewer{conn, first.Size})
			return
		}
	case len(first.Argv) > 0 && len(files) == 3:
		o.Status, err = s.exec(conn, h, first, files)
	}
	if err != nil {
		o.Error = err.Error()
	}
	_ = conn.Send(o) // The caller may have gone.
	conn.Close()
}

func (s *Server) exec(conn *wire.Conn[outcome, Message], h Handler, first Message, files []*os.File) (int, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	messages := make(chan Message)
	s.serving.Go(func() {
		defer cancel()
		for message, _, err := conn.Receive(); err == nil; message, _, err = conn.Receive() {
			select {
			case messages <- message:
			case <-ctx.Done():
			}
		}
	})
	return h.Exec(ctx, Command{Message: first, Stdin: files[0], Stdout: files[1], Stderr: files[2], Messages: messages})
}

// Close removes the socket. It may be called again.
func (s *Server) Close() {
	os.Remove(s.listener.Name())
	s.listener.Close()
	s.close()
}

// Wait closes the server, and waits for the commands that came through it.
func (s *Server) Wait() {
	s.Close()
	s.serving.Wait()
}
