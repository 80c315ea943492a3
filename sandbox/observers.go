package sandbox

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/internal/broker"
	"agent-supervisor/sandbox/internal/seccomp"
	"agent-supervisor/sandbox/internal/unitinit"
	"agent-supervisor/sandbox/internal/witness"
)

// Observer is told what a unit was refused. Its methods must be safe for concurrent use.
type Observer interface {
	Record(audit.Event)
	// Did is told of each command that runs under a broker.
	Did(audit.Activity)
	// Failed says that the unit can no longer be watched, and must be killed.
	Failed(error)
}

// observers answer the calls that the filter hands over.
type observers struct {
	observer Observer
	broker   *broker.Broker
	witness  *witness.Witness
	// undo holds what drain must do, last first.
	undo []func() error
}

func (b *Box) observe(e *enforce.Enforcer, free []string, o Observer) (err error) {
	b.observer = o
	if b.broker, err = broker.New(b.filter.scope, e, o, insider{b}, b.task.PID(), free); err != nil {
		return err
	}
	b.undo = append(b.undo, func() error { b.broker.Close(); return nil })
	if b.config.Broker {
		return nil
	}
	b.witness = &witness.Witness{Plan: e.Plan, Record: o.Record, Workspace: b.config.Policy.Workspace}
	b.undo = append(b.undo, func() error { b.witness.Close(); return nil })
	return b.witness.Enter(b.task.PID())
}

func (b *Box) listen(notifications *os.File) {
	listener := b.filter.table.Listen(notifications, handler{b})
	b.undo = append(b.undo, func() error { listener.Close(); return nil })
}

func (b *Box) drain() (err error) {
	for _, undo := range slices.Backward(b.undo) {
		err = errors.Join(err, undo())
	}
	b.undo = nil
	return err
}

// handler is the box as the filter's listener sees it.
type handler struct{ *Box }

func (h handler) Work(serve func(seccomp.Worker)) error {
	return h.broker.Work(func(w *broker.Worker) { serve(worker{w, h.witness}) })
}

func (h handler) Failed(err error) { h.observer.Failed(err) }

func (h handler) Refused(call *seccomp.Call, event audit.Event) {
	event.Process = witness.Process(call.Thread)
	h.observer.Record(event)
}

// worker leaves to the witness the calls that the broker does not take.
type worker struct {
	*broker.Worker
	witness *witness.Witness
}

func (w worker) Answer(call *seccomp.Call) seccomp.Answer {
	if w.Takes(call) {
		return w.Worker.Answer(call)
	}
	w.witness.Infer(*call)
	return seccomp.Answer{Continue: true}
}

// insider is the init as the broker sees it. Its waits end with the unit.
type insider struct{ *Box }

func (i insider) Bind(socket, dir int, address string, umask uint32) error {
	var files []*os.File
	defer func() { _ = wire.CloseAll(files) }()
	for _, fd := range []int{socket, dir} {
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		files = append(files, os.NewFile(uintptr(copied), address))
	}
	_, err := i.channel.call(context.Background(), unitinit.Request{Bind: &unitinit.Bind{Address: address, Umask: int(umask)}}, files...)
	return err
}

func (i insider) Open(path string) (*os.File, error) {
	a, err := i.channel.call(context.Background(), unitinit.Request{Open: path})
	return a.file, err
}
