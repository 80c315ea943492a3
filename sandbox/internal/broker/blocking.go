package broker

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/sandbox/internal/seccomp"
)

// errRestart is ERESTARTSYS, with which the kernel delivers a signal and then
// repeats the call or fails it, as the signal's handler wishes.
const errRestart = unix.Errno(512)

// An open that waits looks for a signal this often, and less often if many wait.
const (
	signalCheck    = 20 * time.Millisecond
	checkPerWaiter = time.Millisecond / 2
)

// waiter is an open that waits on a thread of ours, as for the other end of a FIFO.
type waiter struct {
	call           *seccomp.Call
	thread, handle int

	// mu keeps the handle from being closed while it is made to mean something else.
	mu    sync.Mutex
	ended bool
}

// interrupt returns once the open has ended.
func (o *waiter) interrupt() {
	for o.poke() {
		time.Sleep(50 * time.Microsecond)
	}
}

func (o *waiter) poke() (waits bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.ended {
		seccomp.Interrupt(o.thread, o.handle)
	}
	return !o.ended
}

func (o *waiter) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ended = true
}

// waiters are those of one unit.
type waiters struct {
	mu    sync.Mutex
	all   map[*waiter]bool
	count atomic.Int32
}

func (ws *waiters) add(o *waiter, limit int) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.all) >= limit {
		return false
	}
	ws.all[o] = true
	ws.count.Add(1)
	return true
}

func (ws *waiters) remove(o *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	delete(ws.all, o)
	ws.count.Add(-1)
}

// dropDead ends the opens whose callers have died, so that whoever comes next takes none for a peer.
func (ws *waiters) dropDead() {
	if ws.count.Load() == 0 {
		return
	}
	ws.mu.Lock()
	all := slices.Collect(maps.Keys(ws.all))
	ws.mu.Unlock()
	for _, o := range all {
		if !o.call.Waiting() {
			o.interrupt()
		}
	}
}

// openBlocking waits until the file opens, or the caller has died or has a signal to take.
func (w *Worker) openBlocking(f file, flags int) (int, error) {
	w.keepOnly(f.handle)
	death, err := w.openDeath()
	if err != nil {
		return -1, err
	}
	o := &waiter{call: new(*w.call), thread: unix.Gettid(), handle: f.handle}
	if !w.waiters.add(o, w.budget.waiters) {
		return -1, errors.Join(unix.ENFILE, death.Close())
	}
	defer w.waiters.remove(o)
	w.call.StepAside()
	w.leaveSeat()

	var watching sync.WaitGroup
	watching.Go(func() {
		w.awaitCause(death)
		o.interrupt()
	})
	fd, err := safefs.Reopen(f.handle, flags)
	got, _ := safefs.StatEntry(fd, "") // After a failure it is not used.
	interrupted := err == nil && got.ID != f.info.ID
	if interrupted {
		unix.Close(fd)
	}
	o.end()
	death.Close()
	watching.Wait()
	if interrupted {
		return -1, errRestart
	}
	return fd, err
}

// openDeath returns a file that becomes readable when the caller dies.
func (w *Worker) openDeath() (*os.File, error) {
	if err := w.openPidfd(); err != nil {
		return nil, err
	}
	fd := w.thread.pidfd
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	w.thread.pidfd = -1
	return os.NewFile(uintptr(fd), "pidfd"), nil
}

// awaitCause returns when there is a cause to end the open, or once death has been closed.
func (w *Worker) awaitCause(death *os.File) {
	raw, err := death.SyscallConn()
	for signalled := false; err == nil || errors.Is(err, os.ErrDeadlineExceeded); {
		// A signal that another thread will take does not stay for two looks.
		again := w.thread.hasSignal()
		if again && signalled {
			return
		}
		signalled = again
		pause := max(signalCheck, time.Duration(w.waiters.count.Load())*checkPerWaiter)
		if err = death.SetReadDeadline(time.Now().Add(pause)); err == nil {
			if err = raw.Read(func(uintptr) bool { return !w.call.Waiting() }); err == nil {
				return
			}
		}
	}
}

// hasSignal says whether a signal waits that this thread is to take.
func (t *thread) hasSignal() bool {
	status, _ := t.status() // Then it is gone.
	set := func(key string) uint64 {
		signals, _ := strconv.ParseUint(status.Field(key), 16, 64)
		return signals
	}
	pending := set("SigPnd")
	if t.id == t.numbers.process {
		pending |= set("ShdPnd")
	}
	return pending&^set("SigBlk") != 0
}
