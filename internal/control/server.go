// Package control lets other commands reach a running unit's supervisor, through
// a socket in the unit's directory, where no unit can see it.
package control

import (
	"context"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox"
)

// SocketName is the socket's name in the unit's directory.
const SocketName = "control.sock"

// Message goes to the supervisor. The first has Stop or Argv, with three files
// for the command's streams; any more have Signal.
type Message struct {
	Stop     bool
	Grace    time.Duration
	Argv     []string
	Terminal [3]bool
	Size     sandbox.Size
	Signal   syscall.Signal
}

type outcome struct {
	Status int
	Error  string
}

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

// Serve answers in the background until the server is closed.
func (s *Server) Serve(h Handler) {
	s.serving.Go(func() {
		for {
			socket, _, err := wire.Accept(s.listener)
			if err != nil {
				return
			}
			s.serving.Go(func() { s.attend(wire.New[outcome, Message](socket), h) })
		}
	})
}

func (s *Server) attend(conn *wire.Conn[outcome, Message], h Handler) {
	defer conn.Close()
	heard := context.AfterFunc(s.closing, func() { conn.Close() })
	first, files, err := conn.Receive()
	defer wire.CloseAll(files) //nolint:errcheck // the caller has its own copies
	if !heard() || err != nil {
		return
	}
	if first.Stop {
		h.Stop(first.Grace)
	}
	if len(first.Argv) == 0 || len(files) != 3 {
		return
	}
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
	var o outcome
	if o.Status, err = h.Exec(ctx, Command{Message: first, Stdin: files[0], Stdout: files[1], Stderr: files[2], Messages: messages}); err != nil {
		o.Error = err.Error()
	}
	_ = conn.Send(o) // The caller may have gone.
}

// Close removes the socket. It may be called again.
func (s *Server) Close() {
	s.close()
	s.listener.Close()
	os.Remove(s.listener.Name())
}

// Wait closes the server, and waits for the commands that came through it.
func (s *Server) Wait() {
	s.Close()
	s.serving.Wait()
}
