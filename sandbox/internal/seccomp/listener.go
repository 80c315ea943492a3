package seccomp

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

// Call is a system call that waits for its answer.
type Call struct {
	Name      string
	Thread    int // as the host numbers it
	Arguments []uint64

	id       uint64
	listener int
	member   *member
}

// StepAside is for a call that is going to wait. Another worker takes the next calls at once.
func (c *Call) StepAside() { c.member.stepAside() }

// Waiting says whether the call still waits, and so whether its thread's id still means that thread.
func (c *Call) Waiting() bool {
	_, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id))
	return err == nil
}

// Give puts a copy of a descriptor into the calling process, and returns its number there.
func (c *Call) Give(fd int, closeOnExec bool) (int, error) {
	request := struct {
		id                       uint64
		flags, source, at, onNew uint32
	}{id: c.id, source: uint32(fd)}
	if closeOnExec {
		request.onNew = unix.O_CLOEXEC
	}
	for {
		if number, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request)); !errors.Is(err, unix.EINTR) {
			return number, err
		}
	}
}

// Answer is what becomes of a call. The zero Answer returns 0.
type Answer struct {
	Value int64
	Errno unix.Errno
	// Continue lets the kernel make the call, with whatever its memory says by then.
	Continue bool
	// Refuse has the table's own refusal apply, to a call that the table left to the worker.
	Refuse bool
}

// Worker answers the calls that were compiled in as a Watch, or that only a
// look at their memory can judge. It is used on one thread, which is its own.
type Worker interface {
	Answer(*Call) Answer
	Close()
}

// Handler is told of calls while they wait, so their process is still there.
type Handler interface {
	// Work calls serve with a worker, on a thread that serve may keep.
	Work(serve func(Worker)) error
	Refused(*Call, audit.Event)
	Failed(error)
}

// Listener answers a filter's notifications.
type Listener struct {
	table   Table
	file    *os.File
	fd      int
	handler Handler
	rules   [512]atomic.Pointer[namedRule]

	closing atomic.Bool
	closed  chan struct{}
	mu      sync.Mutex
	threads map[int]bool
	working sync.WaitGroup
}

// Listen answers notifications until Close.
func (t Table) Listen(file *os.File, h Handler) (*Listener, error) {
	l := &Listener{table: t, file: file, fd: int(file.Fd()), handler: h, threads: map[int]bool{}, closed: make(chan struct{})}
	var cpus unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &cpus); err != nil {
		return nil, errors.Join(fmt.Errorf("list the processors: %w", err), file.Close())
	}
	crew := newCrew(&cpus, maxWorkers, l)
	l.working.Go(func() { crew.run(l.closed) })
	return l, nil
}

// handOver spares a call its trips through the scheduler.
func (l *Listener) handOver(on bool) {
	flags := 0
	if on {
		flags = unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP
	}
	_ = unix.IoctlSetInt(l.fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags) // Only Linux 6.6 and later can.
}

func (l *Listener) hire(m *member) {
	l.working.Go(func() {
		if err := l.handler.Work(func(w Worker) { l.serve(w, m) }); err != nil {
			l.handler.Failed(fmt.Errorf("answer the unit's system calls: %w", err))
		}
	})
}

// notification is struct seccomp_notif, and response is struct seccomp_notif_resp.
type notification struct {
	id            uint64
	thread, flags uint32
	number        int32
	arch          uint32
	pointer       uint64
	arguments     [6]uint64
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

func (l *Listener) serve(w Worker, m *member) {
	defer w.Close()
	m.arrive()
	defer m.leave()
	l.mu.Lock()
	l.threads[unix.Gettid()] = true
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.threads, unix.Gettid())
	}()
	n, call, r := new(notification), &Call{listener: l.fd, member: m}, new(response)
	for !l.closing.Load() && m.ready() {
		*n = notification{}
		_, err := ioctl(l.fd, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n))
		if err == nil {
			m.begin(int(n.thread))
			*r = l.answer(n, call, w)
			// The reply may cost us the processor, which is not being held up.
			m.end()
			_, err = ioctl(l.fd, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(r))
		}
		switch {
		case err == nil || errors.Is(err, unix.EINTR):
		case !errors.Is(err, unix.ENOENT) && !l.closing.Load():
			l.handler.Failed(fmt.Errorf("answer a system call: %w", err))
			return
		case l.unused(): // ENOENT: the calling thread was killed or interrupted.
			return
		}
	}
}

func (l *Listener) unused() bool {
	state := []unix.PollFd{{Fd: int32(l.fd)}}
	_, _ = unix.Poll(state, 0) // After a signal it is asked again.
	return state[0].Revents&unix.POLLHUP != 0
}

// answer refuses by nothing but the call's registers, which cannot change meanwhile.
func (l *Listener) answer(n *notification, call *Call, w Worker) response {
	var r *namedRule
	if n.arch != nativeArch || n.number < 0 || int(n.number) >= len(l.rules) {
		r = l.table.ruleFor(n.arch, n.number)
	} else if r = l.rules[n.number].Load(); r == nil {
		r = l.table.ruleFor(n.arch, n.number)
		l.rules[n.number].Store(r)
	}
	call.Name, call.Thread, call.Arguments, call.id = r.name, int(n.thread), n.arguments[:], n.id
	a := Answer{Refuse: true}
	if r.otherwise.deferred || r.allows(call.Arguments) {
		a = w.Answer(call)
	}
	if a.Refuse {
		l.handler.Refused(call, r.otherwise.event(r.name))
		a.Errno = r.otherwise.errno
	}
	if a.Continue {
		return response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	}
	return response{id: n.id, value: a.Value, errno: -int32(a.Errno)}
}

// Close is for when the unit is dead. It returns once every call has been dealt with.
func (l *Listener) Close() {
	l.closing.Store(true)
	close(l.closed)
	defer l.file.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.working.Wait()
	}()
	for {
		select {
		case <-done:
			return
		case <-time.After(time.Millisecond):
			// Before Linux 6.11, nothing else ends a wait for the next call.
			l.mu.Lock()
			for thread := range l.threads {
				Interrupt(thread, l.fd)
			}
			l.mu.Unlock()
		}
	}
}

// Interrupt ends a system call that a thread of ours waits in. Go has such calls
// restarted, so first the descriptor that it uses is made to mean /dev/null.
func Interrupt(thread, fd int) {
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup3(null, fd, unix.O_CLOEXEC) // The caller tries again until the thread is back.
		unix.Close(null)
	}
	_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}
