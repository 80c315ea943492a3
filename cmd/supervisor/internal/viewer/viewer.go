// Package viewer shows a unit's terminal on this process's own, until the unit ends or the user leaves.
package viewer

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/terminal"
)

// Outcome says why the viewing ended.
type Outcome int

// The outcomes.
const (
	// Ended says that the unit's supervisor has no more to show.
	Ended Outcome = iota
	Detached
	TakenOver
)

// Attach shows a running unit.
func Attach(ctx context.Context, unit state.Unit) (Outcome, error) {
	t := terminal.Find(os.Stdin, os.Stdout, os.Stderr)
	if !t.Streams[0] {
		return Detached, errors.New("stdin and stdout must be a terminal; \"supervisor logs -f\" prints a unit's output anywhere")
	}
	view, err := control.Attach(ctx, unit, t.Size())
	if err != nil {
		return Detached, err
	}
	ctx, cancel := unit.Watch(ctx)
	defer cancel()
	return Show(ctx, view, t, nil)
}

// Show closes the view when it is done. A hang-up detaches. So do the other
// signals that end a program, unless there is a function to pass them to, and so does the end of ctx.
func Show(ctx context.Context, view *control.View, t terminal.Terminal, pass func(os.Signal)) (Outcome, error) {
	s := &showing{view: view, terminal: t, left: make(chan struct{}), release: func() {}}
	s.leave = sync.OnceFunc(func() {
		close(s.left)
		view.Close()
	})
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP)
	defer signal.Stop(signals)
	var relaying sync.WaitGroup
	defer relaying.Wait()
	defer s.leave()
	relaying.Go(func() { s.relay(signals, pass) })
	defer context.AfterFunc(ctx, s.leave)()
	outcome, err := s.frames()
	if outcome == Detached && err == nil {
		err = context.Cause(ctx)
	}
	if outcome == Ended && !s.ended && goesOn(ctx, view.Unit()) {
		outcome = TakenOver // while this viewer had stalled, so that it could not be told
	}
	s.release()
	if outcome != Ended {
		// What the unit drew below its cursor would mix with the shell's prompt.
		_, _ = io.WriteString(os.Stdout, "\r\n\x1b[J")
	}
	return outcome, err
}

func goesOn(ctx context.Context, id string) bool {
	dir, err := state.Open()
	if err != nil {
		return false
	}
	unit, err := dir.Find(id)
	if err == nil {
		_, err = control.Inspect(ctx, unit)
	}
	return err == nil
}

type showing struct {
	view     *control.View
	terminal terminal.Terminal
	undo     string
	ended    bool
	left     chan struct{}
	// leave ends the showing, and release gives the terminal back.
	leave, release func()
}

func (s *showing) relay(signals <-chan os.Signal, pass func(os.Signal)) {
	for {
		select {
		case <-s.left:
			return
		case sig := <-signals:
			switch {
			case sig == syscall.SIGTSTP:
			case sig == syscall.SIGWINCH:
				_ = s.view.Resize(s.terminal.Size()) // The frames will end too.
			case sig == syscall.SIGHUP || pass == nil:
				s.leave()
			default:
				pass(sig)
			}
		}
	}
}

func (s *showing) frames() (Outcome, error) {
	for {
		f, err := s.view.Next()
		if err != nil {
			select {
			case <-s.left:
				return Detached, nil
			default:
				return Ended, nil
			}
		}
		switch {
		case f.Start != "":
			if err := s.lend(); err != nil {
				return Detached, err
			}
		case f.Output != nil:
			s.undo = f.Undo
			if _, err := os.Stdout.Write(f.Output); err != nil {
				s.leave()
			}
		case f.Words != nil:
			_, _ = os.Stderr.Write(f.Words)
		case f.End == control.TakenOver:
			return TakenOver, nil
		case f.End == control.CommandEnded:
			s.ended = true
			s.release()
		}
	}
}

// lend gives the keyboard to the unit.
func (s *showing) lend() error {
	restore, err := s.terminal.Raw()
	if err != nil {
		return err
	}
	stop := terminal.Feed(&keyboard{send: s.view.Type, detach: s.leave}, os.Stdin)
	s.release = sync.OnceFunc(func() {
		stop()
		_, _ = io.WriteString(os.Stdout, s.undo)
		select {
		case <-s.left:
			// Answers to the unit's queries are not for whatever reads the terminal next.
			_ = unix.IoctlSetInt(0, unix.TCFLSH, unix.TCIFLUSH)
		default:
		}
		restore()
	})
	return nil
}
