// Package control lets other commands reach a running unit's supervisor, through
// a socket in the unit's directory, where no unit can see it.
package control

import (
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/unitinit"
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
	Size     unitinit.Size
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
	// Messages is closed when the connection is.
	Messages <-chan Message
}

// Handler does what is asked.
type Handler struct {
	Stop func(grace time.Duration)
	Exec func(Command) (status int, err error)
}

// Server is a supervisor's socket.
type Server struct {
	listener *os.File
	// serving is shared by the connections, and taken for good by Close.
	serving sync.RWMutex
}

// Listen creates the socket.
func Listen(unit state.Unit) (*Server, error) {
	listener, err := wire.Listen(unit.Path(SocketName))
	if err != nil {
		return nil, err
	}
	return &Server{listener: listener}, nil
}

// Serve returns when the server is closed.
func (s *Server) Serve(h Handler) {
	for {
		socket, _, err := wire.Accept(s.listener)
		if err != nil {
			return
		}
		go s.attend(wire.New[outcome, Message](socket), h)
	}
}

func (s *Server) attend(conn *wire.Conn[outcome, Message], h Handler) {
	defer conn.Close()
	first, files, err := conn.Receive()
	defer wire.CloseAll(files) //nolint:errcheck // the caller has its own copies
	if err != nil || !s.serving.TryRLock() {
		return
	}
	defer s.serving.RUnlock()
	if first.Stop {
		h.Stop(first.Grace)
	}
	if len(first.Argv) == 0 || len(files) != 3 {
		return
	}
	messages := make(chan Message, 1)
	go func() {
		defer close(messages)
		for {
			message, _, err := conn.Receive()
			if err != nil {
				return
			}
			messages <- message
		}
	}()
	var o outcome
	if o.Status, err = h.Exec(Command{Message: first, Stdin: files[0], Stdout: files[1], Stderr: files[2], Messages: messages}); err != nil {
		o.Error = err.Error()
	}
	_ = conn.Send(o) // The caller may have gone.
}

// Close removes the socket, if there is one, and waits for the commands that came through it.
func (s *Server) Close() {
	if s != nil {
		s.listener.Close()
		os.Remove(s.listener.Name())
		s.serving.Lock()
	}
}
