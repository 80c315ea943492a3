package broker

import (
	"cmp"
	"errors"
	"math"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// budget shares out the descriptors that this process may have, so that no number of the unit's threads can use them up.
type budget struct {
	// A worker needs a seat to use descriptors. It keeps a lasting one until it ends, and a brief one for one call.
	// So a call is never left waiting for the seat of a worker that has nothing to do.
	lasting, brief chan struct{}
	// waiters bounds the opens that wait, which need no seat.
	waiters int
}

const (
	maxSeats = 64
	// maxWaiters is half of the threads that a unit may have by default.
	maxWaiters = 4096
	// A worker has two for each thread that it remembers, and some for the call in hand.
	perWorker = 2*maxThreads + 8
	// A waiter has the file's handle, the place for its result, and its caller's two.
	perWaiter = 4
)

// newBudget leaves a quarter to the rest of the supervisor.
func newBudget(limit int) budget {
	seats := min(max(limit/4/perWorker, 4), maxSeats)
	waiters := min(max((limit*3/4-seats*perWorker)/perWaiter, 1), maxWaiters)
	return budget{make(chan struct{}, seats/2), make(chan struct{}, seats/2), waiters}
}

func (w *Worker) takeSeat() {
	select {
	case w.budget.lasting <- struct{}{}:
		w.seat = w.budget.lasting
		return
	default:
	}
	w.budget.brief <- struct{}{}
	w.seat = w.budget.brief
}

func (w *Worker) leaveSeat() {
	if w.seat != nil {
		<-w.seat
	}
	w.seat = nil
}

func ownLimit() (int, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32)), err
}

// callersLimit returns a soft limit of the caller's. It is false if the broker need not or cannot hold the call to it.
func (w *Worker) callersLimit(resource int) (uint64, bool) {
	var limit unix.Rlimit
	known := !w.witnessing && unix.Prlimit(w.call.Thread, resource, nil, &limit) == nil
	return limit.Cur, known
}

// checkRoom fails if the caller can take no further descriptor. The kernel finds that out before an open has any effect.
func (w *Worker) checkRoom() error {
	limit, known := w.callersLimit(unix.RLIMIT_NOFILE)
	if !known || limit > math.MaxInt32 {
		return nil
	}
	// The last place is nearly always free.
	confirmed := w.confirmed
	_, err := w.descriptor(max(int(limit)-1, 0))
	if errors.Is(err, errStale) {
		return err
	}
	w.confirmed = confirmed
	if lastTaken := err == nil; lastTaken && w.descriptorsBelow(limit) == limit {
		return unix.EMFILE
	}
	return nil
}

// descriptorsBelow counts the caller's. What cannot be listed counts as free, and shows when the file is handed over.
func (w *Worker) descriptorsBelow(limit uint64) (used uint64) {
	dir, _ := w.hold(safefs.Open(w.thread.dir, "fd", unix.O_DIRECTORY))
	entries, _ := safefs.ReadDir(dir)
	for _, entry := range entries {
		if fd, _ := strconv.ParseUint(entry.Name, 10, 32); fd < limit {
			used++
		}
	}
	return used
}

// checkSize holds a file that is to grow to the caller's limit, as the kernel would.
func (w *Worker) checkSize(f file, length int64) error {
	if limit, known := w.callersLimit(unix.RLIMIT_FSIZE); !known || uint64(length) <= limit {
		return nil
	}
	var st unix.Stat_t
	if err := unix.Fstat(f.handle, &st); err != nil || length <= st.Size {
		return err
	}
	if err := w.openPidfd(); err != nil {
		return err
	}
	return cmp.Or(unix.PidfdSendSignal(w.thread.pidfd, unix.SIGXFSZ, nil, 0), error(unix.EFBIG))
}
