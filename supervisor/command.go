package supervisor

import (
	"context"
	"errors"
	"io"
	"time"

	"agent-supervisor/internal/control"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/sandbox"
)

// listen lets the operator stop a start that waits for services. All else is answered once the command runs.
func (u *Unit) listen(p *plan, s *session) (err error) {
	if s.server, err = control.Listen(p.Unit); err != nil {
		return err
	}
	u.onStop(func() error { s.server.Close(); return nil })
	s.started = make(chan struct{})
	s.server.Serve(s, s.started)
	return nil
}

// startCommand lends the terminal to the command, starts it, and connects its streams.
func (u *Unit) startCommand(ctx context.Context, p *plan, s *session) (*sandbox.Process, error) {
	u.console.yield()
	u.onStop(func() error { u.console.resume(); return nil })
	t := u.console.terminal
	restore, err := t.Raw()
	if err != nil {
		return nil, err
	}
	u.onStop(func() error { restore(); return nil })
	command := sandbox.Command{Argv: p.argv, Env: s.env, Dir: p.Policy.Workspace, Terminal: t.Streams, Size: sandbox.Size(t.Size()), Main: true}
	display := u.console.display
	if display != nil {
		command.Terminal, command.Size = [3]bool{true, true, true}, sandbox.Size(display.Size())
	}
	if timeout := p.Policy.Limits.Timeout; timeout > 0 {
		command.Lifetime = timeout + grace + time.Second
	}
	// A command that has started must be seen to its end, whatever becomes of ctx.
	process, err := s.box.Spawn(context.WithoutCancel(ctx), command)
	if err != nil {
		return nil, err
	}
	u.ran = true
	if display != nil {
		display.Start(u.ID(), commandTerminal{process}, s.secrets.Set.String)
	}
	copying := s.attach(process, u.options.Stdin, s.destination)
	close(s.started)
	u.onStop(func() error {
		// Output ends only when all that could write it is dead.
		err := s.finish()
		u.awaitReader(func() {
			copying()
			s.end()
			s.server.Wait()
		})
		return err
	})
	return process, nil
}

// destination is where one of the command's streams goes, once it is redacted.
func (s *session) destination(stream string) io.Writer {
	u, tail := s.unit, &s.stdoutTail
	if stream == "stderr" {
		tail = &s.stderrTail
	}
	writers := []io.Writer{u.record.log.Output(stream), tail}
	if u.console.display != nil {
		writers = append(writers, u.console.display)
	}
	return io.MultiWriter(append(writers, u.console.output(stream))...)
}

// commandTerminal is the command as its display sees it.
type commandTerminal struct{ *sandbox.Process }

func (t commandTerminal) Write(p []byte) (int, error) { return t.Stdin.Write(p) }

func (t commandTerminal) Resize(size terminal.Size) { t.Process.Resize(sandbox.Size(size)) }

// Attach serves the control socket.
func (s *session) Attach() (func(*control.Viewer), error) {
	if s.unit.console.display == nil {
		return nil, errors.New("the unit has no terminal to attach to, since it was not started with --tty; \"supervisor logs -f\" follows its output")
	}
	return s.unit.console.display.Attach, nil
}
