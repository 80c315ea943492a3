package control

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runningUnit returns a unit, and the lock that keeps it running.
func runningUnit(t *testing.T) (state.Unit, *os.File) {
	dir := state.Dir(t.TempDir())
	must(t, os.Mkdir(dir.Path("units"), 0o700))
	unit, running, err := dir.Reserve(state.Unit{Name: "unit"})
	must(t, err)
	t.Cleanup(func() { running.Close() })
	return unit, running
}

type handler struct {
	Handler
	stops   chan time.Duration
	changes chan Update
}

func (h handler) Stop(grace time.Duration) { h.stops <- grace }

func (h handler) Update(_ context.Context, c Update) ([]string, error) {
	h.changes <- c
	return nil, nil
}

func serve(t *testing.T) (*os.File, handler) {
	unit, _ := runningUnit(t)
	server, err := Listen(unit)
	must(t, err)
	h := handler{stops: make(chan time.Duration, 1), changes: make(chan Update, 1)}
	started := make(chan struct{})
	close(started)
	server.Serve(h, started)
	t.Cleanup(server.Wait)
	socket, err := wire.Dial(unit.Path(SocketName))
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket, h
}

// The sample holds the bytes that a released binary sent.
func TestAReleasedClientIsUnderstood(t *testing.T) {
	socket, h := serve(t)
	sample, err := os.ReadFile("testdata/v1/allow.gob")
	must(t, err)
	_, err = socket.Write(sample)
	must(t, err)
	_, _, err = wire.New[Message, outcome](socket).Receive()
	must(t, err)
	if len(h.changes) != 1 {
		t.Fatal("it was not acted on")
	}
	want := Update{Action: Allow, Hosts: []string{"example.com"}, Mounts: []string{"/srv:rw"}, Publish: []uint16{3000}, Save: true, Dir: "/"}
	if got := <-h.changes; !reflect.DeepEqual(got, want) {
		t.Errorf("the change is %+v", got)
	}
}

func TestALaterClientCanOnlyStop(t *testing.T) {
	send := func(m Message) (outcome, handler) {
		socket, h := serve(t)
		conn := wire.New[Message, outcome](socket)
		m.Version = version + 1
		must(t, conn.Send(m))
		o, _, err := conn.Receive()
		must(t, err)
		return o, h
	}
	if o, h := send(Message{Change: &Update{Action: Allow}}); !strings.Contains(o.Error, "older supervisor") || len(h.changes) > 0 {
		t.Errorf("a change was answered with %+v", o)
	}
	if o, h := send(Message{Stop: true}); len(h.stops) != 1 {
		t.Errorf("a stop was answered with %+v", o)
	}
}

func TestAnEndingUnitIsNotRunning(t *testing.T) {
	unit, running := runningUnit(t)
	listener, err := wire.Listen(unit.Path(SocketName))
	must(t, err)
	defer listener.Close()
	go func() {
		if socket, _, err := wire.Accept(listener); err == nil {
			socket.Close()
		}
	}()
	if _, err := Apply(t.Context(), unit, Update{Action: Allow}); !errors.Is(err, ErrNotRunning) {
		t.Errorf("a supervisor that hangs up gave %v", err)
	}
	must(t, running.Close())
	if _, err := Inspect(t.Context(), unit); !errors.Is(err, ErrNotRunning) {
		t.Errorf("an ended unit gave %v", err)
	}
}
