package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/missing"
	"agent-supervisor/supervisor/redact"
)

var errEnded = errors.New("the unit has ended")

// session is a unit's box, and all that it takes to run commands in it.
type session struct {
	unit     *Unit
	plan     *plan
	box      *sandbox.Box
	secrets  *secrets.Bundle
	identity *continuity.Checker
	// server answers all requests once started is closed.
	server  *control.Server
	started chan struct{}
	// undo is nil for a unit without.
	undo        *undo.Recorder
	env         []string
	network     *network
	asking      asking
	gitSettings gitSettings
	remotes     remotes
	pushes      pushChecks
	signing     signing
	installs    installs
	// The tails keep the end of the command's redacted output, to explain a failure.
	stdoutTail, stderrTail missing.Tail
	// screened says that undo and the stage know that the run has secrets.
	screened atomic.Bool
	// added holds all the unit's mounts, once the operator has added one.
	added atomic.Pointer[[]policy.Mount]
	// variables came with a grant, and trusting is what grants have needed for the unit to trust its gateway.
	variables atomic.Pointer[map[string]string]
	trusting  kit.Kit
	// executing is shared by the commands that exec runs and by changes, and is taken for good by end.
	executing sync.RWMutex
	changing  sync.Mutex
}

// dying bounds the wait for a killed unit, whose processes may be stuck in a file system.
const dying = time.Minute

// finish kills what is left of the unit, and waits until all that it was refused is recorded.
func (s *session) finish() error {
	ctx, cancel := context.WithTimeout(context.Background(), dying)
	defer cancel()
	if err := s.box.Finish(ctx); err != nil {
		return fmt.Errorf("end the unit: %w", err)
	}
	return nil
}

// end waits for the commands that exec runs, and lets no more begin.
func (s *session) end() { s.executing.Lock() }

// gate lets output through until the agent's identity halts it.
type gate struct {
	shut atomic.Bool
}

type gated struct {
	*session
	to io.Writer
}

func (g gated) Write(p []byte) (int, error) {
	// A change that came before this output is judged before it.
	g.identity.Settle()
	if g.unit.gate.shut.Load() {
		return len(p), nil
	}
	return g.to.Write(p)
}

// attach connects a command's streams: its output goes through the redactor and
// the gate. Call the function that it returns once the command has ended.
func (s *session) attach(p *sandbox.Process, stdin io.Reader, destination func(stream string) io.Writer) (wait func()) {
	stopFeeding := terminal.Feed(p.Stdin, stdin)
	var copying sync.WaitGroup
	for _, output := range p.Outputs {
		redactor := s.redactTo(gated{s, destination(output.Stream)}, redact.Options{
			Terminal: output.Terminal, OnMatch: func(match redact.Match) { s.leaked(match, output.Stream) },
		})
		copying.Go(func() {
			err := output.CopyTo(redactor)
			// A reader that has seen enough, or hung up, is no failure.
			if err = errors.Join(err, redactor.Close()); !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.EIO) {
				s.unit.ending.fail(err)
			}
		})
	}
	return func() {
		copying.Wait()
		stopFeeding()
	}
}

// leaked records a secret or canary that was taken out of a stream.
func (s *session) leaked(match redact.Match, stream string) {
	if match.Canary && s.unit.site.Policy.StopOnLeak {
		s.unit.ending.stop(canaryLeak, nil)
	}
	s.unit.record.Record(s.secrets.Event(match, stream))
}

// Stop and Exec serve the control socket.
func (s *session) Stop(grace time.Duration) { s.unit.Stop(grace) }

func (s *session) Exec(ctx context.Context, c control.Command) (int, error) {
	if len(c.Argv) == 0 {
		return statusRefused, errors.New("there is no command to run")
	} else if !s.executing.TryRLock() {
		return statusRefused, errEnded
	}
	defer s.executing.RUnlock()
	live, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	p, err := s.box.Spawn(live, sandbox.Command{
		Argv: c.Argv, Env: s.execEnvironment(), Dir: s.plan.Policy.Workspace, Terminal: c.Terminal, Size: sandbox.Size(c.Size), Traits: (*sandbox.Traits)(c.Traits),
	})
	if absent, ok := errors.AsType[sandbox.NotStarted](err); ok {
		return absent.Status, err
	} else if err != nil {
		return statusRefused, err
	}
	defer s.attach(p, c.Stdin, func(stream string) io.Writer {
		return map[string]io.Writer{"stdout": c.Stdout, "stderr": c.Stderr}[stream]
	})()
	var relaying sync.WaitGroup
	relaying.Go(func() {
		for {
			select {
			case message := <-c.Messages:
				if message.Signal == syscall.SIGWINCH {
					p.Resize(sandbox.Size(message.Size))
				} else {
					p.Signal(live, message.Signal)
				}
			case <-ctx.Done():
				p.Signal(live, syscall.SIGKILL)
				return
			case <-live.Done():
				return
			}
		}
	})
	status, err := p.Wait(live)
	cancel()
	relaying.Wait()
	return status, err
}
