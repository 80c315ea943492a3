package broker

import (
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/sandbox/internal/seccomp"
)

// errRestart is ERESTARTSYS, with which the kernel delivers a signal and then
// repeats the call or fails it, as the signal's handler wishes.
const errRestart = unix.Errno(512)

// openBlocking waits, as for the other end of a FIFO, until the caller has gone or has a signal to take.
func (w *Worker) openBlocking(handle, flags int) (int, error) {
	// Some workers must stay free, if only to open the other end.
	defer w.blocked.Add(-1)
	if w.blocked.Add(1) > seccomp.MaxWorkers*3/4 {
		return -1, unix.ENFILE
	}
	var watching sync.WaitGroup
	opened, thread := make(chan struct{}), unix.Gettid()
	watching.Go(func() {
		for giveUp, signalled := false, false; ; {
			select {
			case <-opened:
				return
			case <-time.After(20 * time.Millisecond):
			}
			// A signal that another thread will take does not stay for two looks.
			again := w.thread.hasSignal()
			giveUp, signalled = giveUp || !w.call.Waiting() || again && signalled, again
			if giveUp {
				seccomp.Interrupt(thread, handle)
			}
		}
	})
	wanted, _ := safefs.StatEntry(handle, "")
	fd, err := safefs.Reopen(handle, flags)
	close(opened)
	watching.Wait()
	if got, _ := safefs.StatEntry(fd, ""); err == nil && got.ID != wanted.ID {
		unix.Close(fd)
		return -1, errRestart
	}
	return fd, err
}

// hasSignal says whether a signal waits that this thread is to take.
func (t *thread) hasSignal() bool {
	status, _ := t.status() // Then it is gone.
	set := func(key string) uint64 {
		signals, _ := strconv.ParseUint(field(status, key), 16, 64)
		return signals
	}
	pending := set("SigPnd")
	if t.id == t.numbers.process {
		pending |= set("ShdPnd")
	}
	return pending&^set("SigBlk") != 0
}
