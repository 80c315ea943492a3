package service

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/missing"
)

const (
	// portPause and commandPause lie between two looks at a service that is not ready.
	portPause    = 10 * time.Millisecond
	commandPause = 50 * time.Millisecond
	// longestCheck ends a ready command that hangs, as it does in Docker.
	longestCheck = 30 * time.Second
	// silence is how long a start may wait for a service without saying so.
	silence = 3 * time.Second
	// settling is how long a service must last that has no other way to show that it is ready.
	settling = 100 * time.Millisecond
)

var errLate = errors.New("the time to get ready is over")

// awaitReady leaves the failure of a service that ends for judgeEnd to report.
func (s *service) awaitReady(ctx context.Context) *Failure {
	ctx, cancel := context.WithDeadlineCause(ctx, s.deadline, errLate)
	defer cancel()
	note := time.AfterFunc(silence, func() { s.group.unit.Say("waiting for the service " + s.Name) })
	defer note.Stop()
	var lacking string
	switch {
	case s.Once:
		lacking = "it has not ended"
		_ = await(ctx, s.ended) // The cause is read below.
	case len(s.Ready) > 0:
		s.warmUp(ctx)
		var err error
		if lacking, err = s.awaitCommand(ctx); err != nil {
			return &Failure{Service: s.Name, What: "cannot be checked: " + text.Line(err.Error())}
		}
	case len(s.Ports) > 0:
		lacking = s.awaitPort(ctx)
	default:
		s.pause(ctx, settling)
	}
	if errors.Is(context.Cause(ctx), errLate) {
		return &Failure{Service: s.Name, What: fmt.Sprintf("is not ready after %s: %s", s.Timeout, lacking), Output: s.tail.String()}
	}
	if ctx.Err() == nil {
		s.group.announce(s)
	}
	return nil
}

// announce records that a service is ready, unless its end is on record.
func (g *Group) announce(s *service) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !s.reported {
		g.unit.Record(audit.Event{Kind: audit.ServiceReady, Service: s.Name})
	}
}

// pause says whether there is still something to wait for.
func (s *service) pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-s.ended:
	case <-ctx.Done():
	}
	return false
}

func (s *service) warmUp(ctx context.Context) {
	if s.Warmup > 0 && len(s.Ports) > 0 {
		ctx, cancel := context.WithTimeout(ctx, s.Warmup)
		defer cancel()
		s.awaitPort(ctx)
	}
}

// awaitCommand returns what kept the service from being ready, in case it never was.
func (s *service) awaitCommand(ctx context.Context) (lacking string, err error) {
	name := text.Line(text.Command(s.Ready))
	lacking = name + " has not ended"
	for {
		status, output, err := s.check(ctx)
		if _, absent := errors.AsType[sandbox.NotStarted](err); absent {
			return "", err
		}
		if err == nil && status == 0 {
			return lacking, nil
		}
		if err == nil {
			lacking = fmt.Sprintf("%s exits with %d", name, status) + strings.Replace(lastLines(output, 1), "\n  | ", ", saying: ", 1)
		}
		if !s.pause(ctx, commandPause) {
			return lacking, nil
		}
	}
}

// check runs the ready command once.
func (s *service) check(ctx context.Context) (status int, output string, err error) {
	ctx, cancel := context.WithTimeout(ctx, longestCheck)
	defer cancel()
	process, err := s.box.Spawn(ctx, sandbox.Command{Argv: s.Ready, Env: s.Main.Env, Dir: s.Main.Dir})
	if err != nil {
		return 0, "", err
	}
	var tail missing.Tail
	status = s.attend(ctx, process, func(string) io.Writer { return &tail })
	if ctx.Err() != nil {
		// The service can stall its init, so nothing waits for this.
		s.group.watching.Go(func() { process.Signal(context.WithoutCancel(ctx), syscall.SIGKILL) })
	}
	return status, tail.String(), ctx.Err()
}

// awaitPort is as awaitCommand, for any one of the service's ports.
func (s *service) awaitPort(ctx context.Context) (lacking string) {
	isOpen := func(p policy.ServicePort) bool { return s.serves(ctx, p.Port) }
	for waiting := true; waiting; {
		waiting = !slices.ContainsFunc(s.Ports, isOpen) && s.pause(ctx, portPause)
	}
	return fmt.Sprint("nothing takes a connection on port ", s.Ports[0].Port)
}

// serves says whether a client would now be served at a port.
func (s *service) serves(ctx context.Context, port uint16) bool {
	if _, seen := s.opened.Load(port); seen {
		return true
	}
	conn, err := s.connect(ctx, port)
	if err != nil {
		return false
	}
	defer conn.Close()
	if s.box.Runs("postgres") && isStartingPostgres(conn) {
		return false
	}
	s.opened.Store(port, true)
	return true
}

// isStartingPostgres asks what pg_isready does. Postgres opens its port some time before it stops turning clients away.
func isStartingPostgres(conn net.Conn) bool {
	const (
		request  = "\x00\x03\x00\x00user\x00postgres\x00\x00"
		starting = "\x00C57P03\x00"
		patience = 5 * time.Second
	)
	// Whatever fails leaves the reply empty, and a server that is not Postgres is as ready as it will be.
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(4+len(request))), request...))
	reply := make([]byte, 512)
	n, _ := conn.Read(reply)
	return bytes.Contains(reply[:n], []byte(starting))
}

func (s *service) connect(ctx context.Context, port uint16) (net.Conn, error) {
	return loopback.DialLocal(ctx, loopback.Socket(s.box.Socket).Dial, port)
}

// dial connects a client. One that comes early for a known port waits, for as long as the service may take to get ready:
// a health check can pass on the temporary server with which an image sets up its data, and which has no port.
func (s *service) dial(ctx context.Context, port uint16) (net.Conn, error) {
	select {
	case <-s.started:
	case <-s.ended:
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	waiting := slices.ContainsFunc(s.Ports, func(p policy.ServicePort) bool { return p.Port == port })
	for waiting {
		waiting = time.Now().Before(s.deadline) && !s.serves(ctx, port) && s.pause(ctx, portPause)
	}
	return s.connect(ctx, port)
}
