package sandbox

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/internal/broker"
	"agent-supervisor/sandbox/internal/seccomp"
	"agent-supervisor/sandbox/internal/unitinit"
)

// handler is the box as the filter's listener sees it.
type handler struct{ *Box }

func (h handler) Work(serve func(seccomp.Worker)) error {
	return h.broker.Work(func(w *broker.Worker) { serve(w) })
}

func (h handler) Failed(err error) { h.config.Observer.Failed(err) }

func (h handler) Refused(call *seccomp.Call, event audit.Event) {
	event.Process = broker.Process(call.Thread)
	h.config.Observer.Record(event)
}

// unitInit is the init as the broker sees it. Its waits end with the unit.
type unitInit struct{ *Box }

func (i unitInit) Bind(socket, dir int, address string, umask uint32) error {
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

func (i unitInit) Open(path string) (*os.File, error) {
	a, err := i.channel.call(context.Background(), unitinit.Request{Open: path})
	return a.file, err
}

// filter is the compiled seccomp filter.
type filter struct {
	table   seccomp.Table
	program []byte
}

func (f *filter) compile(c Config, m mode) (err error) {
	if f.table, err = seccomp.NewTable(c.Policy.Seccomp, m.scope().Changes); err != nil {
		return err
	}
	// Compiling takes longer than all else that the supervisor does for a start.
	name, watches := fmt.Sprintf("filter-%s-%t-%t", m.source(), m.scope().Reads, m.scope().Lists), m.scope().Watches()
	f.program, err = state.Dir(c.StateDir).Cached(name, f.table.Fingerprint(watches), func() ([]byte, error) { return f.table.Compile(watches) })
	return err
}
