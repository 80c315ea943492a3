package control

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"syscall"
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
	changes chan Change
}

func (h handler) Stop(grace time.Duration) { h.stops <- grace }

func (h handler) Change(_ context.Context, c Change) ([]string, error) {
	h.changes <- c
	return nil, nil
}

func serve(t *testing.T) (*os.File, handler) {
	unit, _ := runningUnit(t)
	server, err := Listen(unit)
	must(t, err)
	h := handler{stops: make(chan time.Duration, 1), changes: make(chan Change, 1)}
	server.Serve(h)
	t.Cleanup(server.Wait)
	socket, err := wire.Dial(unit.Path(SocketName))
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket, h
}

// Each sample holds the bytes that a binary of that version sent.
func TestEarlierClientsAreUnderstood(t *testing.T) {
	play := func(name string) handler {
		socket, h := serve(t)
		sample, err := os.ReadFile("testdata/" + name)
		must(t, err)
		_, err = socket.Write(sample)
		must(t, err)
		_, _, err = wire.New[Message, outcome](socket).Receive()
		must(t, err)
		if len(h.stops)+len(h.changes) != 1 {
			t.Fatalf("%s was not acted on", name)
		}
		return h
	}
	if grace := <-play("v0/stop.gob").stops; grace != 7*time.Second {
		t.Errorf("the grace is %v", grace)
	}
	want := Change{Action: Allow, Hosts: []string{"example.com"}, Mounts: []string{"/srv:rw"}, Publish: []uint16{3000}, Save: true, Dir: "/"}
	if got := <-play("v1/allow.gob").changes; !reflect.DeepEqual(got, want) {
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
	if o, h := send(Message{Change: &Change{Action: Allow}}); !strings.Contains(o.Error, "older supervisor") || len(h.changes) > 0 {
		t.Errorf("a change was answered with %+v", o)
	}
	if o, h := send(Message{Stop: true}); len(h.stops) != 1 {
		t.Errorf("a stop was answered with %+v", o)
	}
}

// messageV0 is all that a supervisor of version 0 knows. It must never change.
type messageV0 struct {
	Stop     bool
	Grace    time.Duration
	Argv     []string
	Terminal [3]bool
	Size     struct{ Rows, Columns, Width, Height uint16 }
	Signal   syscall.Signal
}

func TestAUnitOfVersionZeroCanBeStopped(t *testing.T) {
	unit, running := runningUnit(t)
	listener, err := wire.Listen(unit.Path(SocketName))
	must(t, err)
	defer listener.Close()
	graces := make(chan time.Duration, 1)
	go func() {
		for socket, _, err := wire.Accept(listener); err == nil; socket, _, err = wire.Accept(listener) {
			if m, _, _ := wire.New[struct{}, messageV0](socket).Receive(); m.Stop {
				graces <- m.Grace
				running.Close()
			}
			socket.Close()
		}
	}()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := Apply(ctx, unit, Change{Action: Allow}); !errors.Is(err, ErrOlder) {
		t.Errorf("a change gave %v", err)
	}
	must(t, Stop(ctx, unit, time.Second))
	if grace := <-graces; grace != time.Second {
		t.Errorf("the grace is %v", grace)
	}
	if _, err := Inspect(ctx, unit); !errors.Is(err, ErrNotRunning) {
		t.Errorf("an ended unit gave %v", err)
	}
}
