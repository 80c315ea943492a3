package supervisor

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"

	"agent-supervisor/internal/control"
	"agent-supervisor/sandbox"
	"agent-supervisor/sandbox/unitinit"
	"agent-supervisor/supervisor/redact"
)

// gate lets output through until the agent's identity halts it.
type gate struct {
	shut atomic.Bool
	// marked says that the stream has been told of a failed check.
	marked atomic.Bool
}

type gated struct {
	*run
	to io.Writer
}

func (g gated) Write(p []byte) (int, error) {
	// A change that came before this output is judged before it.
	g.identity.Settle()
	if g.gate.shut.Load() {
		return len(p), nil
	}
	return g.to.Write(p)
}

// attach connects a command's streams: its output goes through the redactor and the gate.
func (r *run) attach(p *sandbox.Process, stdin io.Reader, destination func(stream string) io.Writer, copying *sync.WaitGroup) {
	go func() {
		defer p.Stdin.Close()
		if stdin != nil {
			// Plain reads: splice would hold the pipe's lock while the caller's input is silent.
			_, _ = io.Copy(struct{ io.Writer }{p.Stdin}, struct{ io.Reader }{stdin})
		}
	}()
	for _, output := range p.Outputs {
		redactor := r.secrets.Set.Writer(gated{r, destination(output.Stream)}, redact.Options{
			Terminal: output.Terminal, OnMatch: func(match redact.Match) { r.leaked(match, output.Stream) },
		})
		copying.Go(func() {
			err := errors.Join(output.CopyTo(redactor), redactor.Close())
			// A reader that has seen enough, or hung up, is no failure.
			if !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.EIO) {
				r.ending.fail(err)
			}
		})
	}
}

// exec runs another command in the unit, for "supervisor exec".
func (r *run) exec(c control.Command) (int, error) {
	p, err := r.box.Spawn(unitinit.Spawn{Argv: c.Argv, Env: r.env, Dir: r.policy.Workspace, Terminal: c.Terminal, Size: c.Size})
	if absent, ok := errors.AsType[sandbox.NotStarted](err); ok {
		return absent.Status, err
	} else if err != nil {
		return statusRefused, err
	}
	var copying sync.WaitGroup
	r.attach(p, c.Stdin, func(stream string) io.Writer {
		return map[string]io.Writer{"stdout": c.Stdout, "stderr": c.Stderr}[stream]
	}, &copying)
	go func() {
		for message := range c.Messages {
			if message.Signal == syscall.SIGWINCH {
				p.Resize(message.Size)
			} else {
				p.Signal(message.Signal)
			}
		}
		// The caller is gone, or the command is.
		p.Signal(syscall.SIGKILL)
	}()
	status, err := p.Wait()
	copying.Wait()
	return status, err
}
