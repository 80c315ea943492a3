package broker

import (
	"bytes"
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/sandbox/internal/judge"
	"agent-supervisor/sandbox/internal/seccomp"
)

// The outcomes of a call that are no errno.
var (
	// errContinue leaves the call to the kernel.
	errContinue = errors.New("continue")
	// errSetID refuses a call that would make a setuid or setgid file.
	errSetID = errors.New("setuid")
)

// maxTries bounds the race with whoever changes a name between our look and our call.
const maxTries = 16

// Worker answers one call at a time.
type Worker struct {
	*Broker
	umask   uint32 // of this thread
	threads []*thread
	// seat is where it has its right to use descriptors from, if it has that.
	seat chan struct{}

	// These are for the call in hand.
	call   *seccomp.Call
	thread *thread
	// witnessing says that the call is the unit's to make.
	witnessing bool
	// confirmed says that thread was alive after the last read of its memory.
	confirmed bool
	// paused is the broker's count of pauses when the call was looked up.
	paused    uint64
	held      []int // descriptors to close
	result    int64
	changing  fileop.Change
	decision  judge.Decision
	surveyors []*judge.Surveyor
	buffer    [unix.PathMax]byte
	joined    []byte
}

// Answer makes a call, or says what else is to become of it.
func (w *Worker) Answer(call *seccomp.Call) seccomp.Answer {
	w.call, w.result, w.witnessing = call, 0, !w.takes(call)
	if w.seat == nil {
		// The init must never wait, since the workers that have the seats may be waiting for it.
		if w.isOfInit(call.Thread) {
			return seccomp.Answer{Continue: true}
		}
		w.takeSeat()
	}
	err := w.readPlain()
	if errors.Is(err, errDoubt) {
		err = w.explainClosed(w.handle())
	}
	w.finish()
	switch {
	case w.witnessing || errors.Is(err, errContinue):
		return seccomp.Answer{Continue: true}
	case err == nil:
		return seccomp.Answer{Value: w.result}
	case errors.Is(err, errSetID):
		return seccomp.Answer{Refuse: true}
	}
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		errno = unix.EIO
	}
	return seccomp.Answer{Errno: errno}
}

// finish lets go of what has lasted through all tries of a call.
func (w *Worker) finish() {
	for _, s := range w.surveyors {
		s.End()
	}
	w.surveyors = nil
	if w.seat != w.budget.lasting {
		w.Close()
	}
}

func (w *Worker) handle() error {
	for range maxTries {
		err := w.try()
		w.release()
		if !errors.Is(err, errAgain) && !errors.Is(err, errStale) && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return unix.EBUSY
}

func (w *Worker) try() error {
	if err := w.findThread(); err != nil {
		return err
	}
	// The init is ours, and Landlock does not bind it.
	err := errContinue
	w.confirmed, w.paused = false, w.pauses.Load()
	if !w.thread.ofInit {
		err = handlers[w.call.Name](w, w.call.Arguments)
	}
	if err == nil || errors.Is(err, errStale) {
		return err
	}
	// What went wrong, or was let pass, may rest on the wrong thread.
	return cmp.Or(w.confirm(), err)
}

// hold has a descriptor closed when the call has been answered.
func (w *Worker) hold(fd int, err error) (int, error) {
	if err == nil {
		w.held = append(w.held, fd)
	}
	return fd, err
}

func (w *Worker) release() { w.releaseFrom(0, -1) }

// releaseFrom closes the descriptors that have been held since there were first many, except one.
func (w *Worker) releaseFrom(first, except int) {
	kept := w.held[:first]
	for _, fd := range w.held[first:] {
		if fd == except {
			kept = append(kept, fd)
		} else {
			unix.Close(fd)
		}
	}
	w.held = kept
}

// keepOnly lets go of all descriptors but one and the caller's, for a call that may take long.
func (w *Worker) keepOnly(fd int) {
	w.releaseFrom(0, fd)
	for _, t := range w.threads {
		if t != w.thread {
			t.close()
		}
	}
	w.threads = append(w.threads[:0], w.thread)
}

// isFree says whether a call on a directory or file can be left to the kernel.
func (w *Worker) isFree(fd int) bool {
	if len(w.free) == 0 {
		return false
	}
	info, err := safefs.StatEntry(fd, "")
	return err == nil && w.free[info.MountID]
}

// readString reads a string of at most limit bytes, its NUL included, from the caller's memory.
func (w *Worker) readString(address uint64, limit int, tooLong unix.Errno) (string, error) {
	raw, err := w.readRaw(address, limit, tooLong)
	return string(raw), err
}

// readRaw leaves the string in the worker's buffer.
func (w *Worker) readRaw(address uint64, limit int, tooLong unix.Errno) ([]byte, error) {
	// Most paths are short, and a read stops at the first page that is not mapped.
	for _, size := range []int{min(256, limit), limit} {
		n, err := w.read(address, w.buffer[:size])
		if err != nil {
			return nil, err
		}
		if end := bytes.IndexByte(w.buffer[:n], 0); end >= 0 {
			return w.buffer[:end], nil
		} else if n < size {
			return nil, unix.EFAULT
		}
	}
	return nil, tooLong
}

func (w *Worker) readPath(address uint64) (string, error) {
	return w.readString(address, unix.PathMax, unix.ENAMETOOLONG)
}

func (w *Worker) read(address uint64, into []byte) (int, error) {
	w.confirmed = false
	local := unix.Iovec{Base: &into[0]}
	local.SetLen(len(into))
	return unix.ProcessVMReadv(w.call.Thread, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
}

// readBytes reads exactly size bytes from the caller's memory.
func (w *Worker) readBytes(address uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	if size == 0 {
		return data, nil
	}
	n, err := w.read(address, data)
	if err == nil && n < size {
		err = unix.EFAULT
	}
	return data, err
}

// Close releases what the worker knows of the unit's threads, and its seat.
func (w *Worker) Close() {
	for _, t := range w.threads {
		t.close()
	}
	w.threads = nil
	w.leaveSeat()
}
