package broker

import (
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/proc"
	"agent-supervisor/internal/safefs"
)

// maxThreads is how many of the unit's threads a worker remembers.
const maxThreads = 8

// thread is what a worker knows of one thread of the unit.
type thread struct {
	id      int // on the host
	ofInit  bool
	numbers numbers
	// elsewhere says that its current directory has been another than the workspace.
	elsewhere bool
	// dir is its directory in /proc, which dies with it; pidfd gives its descriptors, once one is asked for.
	dir, pidfd int
	// ownPidfd says that pidfd is the thread's, and not just that of its process.
	ownPidfd  bool
	umask     uint32
	umaskAsOf uint64

	argv      []string
	argvAsOf  uint64
	describer describer
}

// numbers are the id of a thread's process on the host, and both ids as the unit has them.
type numbers struct {
	process             int
	inner, innerProcess string
}

func (t *thread) close() {
	unix.Close(t.dir)
	unix.Close(t.pidfd)
	t.dir, t.pidfd = -1, -1
}

// findThread sets w.thread to the caller, or to an earlier thread that had its id: see confirm.
func (w *Worker) findThread() error {
	if i := slices.IndexFunc(w.threads, func(t *thread) bool { return t.id == w.call.Thread }); i >= 0 {
		w.thread = w.threads[i]
		return nil
	}
	dir, err := unix.Open("/proc/"+strconv.Itoa(w.call.Thread), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	t := &thread{id: w.call.Thread, dir: dir, pidfd: -1, ofInit: w.isOfInit(w.call.Thread)}
	if !w.call.Waiting() {
		t.close()
		return unix.ESRCH
	}
	if len(w.threads) == maxThreads {
		w.threads[0].close()
		w.threads = slices.Delete(w.threads, 0, 1)
	}
	w.thread, w.threads = t, append(w.threads, t)
	return nil
}

func (b *Broker) isOfInit(thread int) bool {
	// The kernel refuses a signal only once it has found the thread in that process.
	err := unix.Tgkill(b.InitPID, thread, 0)
	return err == nil || errors.Is(err, os.ErrPermission)
}

// confirm checks that w.thread still lives. If it does, it is the caller, and
// all that has been read so far came from it and from no later holder of its id.
func (w *Worker) confirm() error {
	w.confirmed = w.confirmed || unix.Faccessat(w.thread.dir, "stat", unix.F_OK, 0) == nil
	if w.confirmed {
		return nil
	}
	w.thread.close()
	w.threads = slices.DeleteFunc(w.threads, func(t *thread) bool { return t == w.thread })
	return errStale
}

var errStale = errors.New("the thread has ended")

func (t *thread) status() (proc.Status, error) {
	content, err := t.read("status")
	status := proc.Status(content)
	if err == nil {
		t.numbers = numbers{inner: status.Inner("NSpid"), innerProcess: status.Inner("NStgid")}
		t.numbers.process, err = strconv.Atoi(status.Field("Tgid"))
	}
	return status, err
}

// identify is put off until it is needed, which for most of a build's processes is never.
func (t *thread) identify() (_ numbers, err error) {
	if t.numbers.process == 0 {
		_, err = t.status()
	}
	return t.numbers, err
}

func (w *Worker) openPidfd() error {
	t := w.thread
	if t.pidfd >= 0 {
		return nil
	}
	const pidfdThread = unix.O_EXCL // from Linux 6.9
	pidfd, err := unix.PidfdOpen(t.id, pidfdThread)
	t.ownPidfd = err == nil
	if errors.Is(err, unix.EINVAL) {
		if _, err = t.identify(); err == nil {
			t.ownPidfd = t.id == t.numbers.process
			pidfd, err = unix.PidfdOpen(t.numbers.process, 0)
		}
	}
	if err != nil {
		return err
	}
	// It was opened by number, which meant this thread if that still lives.
	t.pidfd, w.confirmed = pidfd, false
	return w.confirm()
}

// read returns one of the thread's files in /proc.
func (t *thread) read(name string) (string, error) {
	fd, err := unix.Openat(t.dir, name, unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	var content strings.Builder
	_, err = io.CopyBuffer(&content, struct{ io.Reader }{file}, make([]byte, 2048))
	return content.String(), err
}

// descriptor returns a copy of one of the caller's descriptors, or a handle of its current directory.
func (w *Worker) descriptor(fd int) (copied int, err error) {
	if fd == cwd {
		copied, err = w.hold(safefs.Resolve(w.thread.dir, "cwd", unix.OpenHow{Flags: unix.O_PATH}))
	} else if err = w.openPidfd(); err == nil {
		copied, err = w.hold(unix.PidfdGetfd(w.thread.pidfd, fd, 0))
	}
	// That it worked shows that the thread lives, which saves asking.
	w.confirmed = err == nil && (fd == cwd || w.thread.ownPidfd)
	return copied, err
}

// umasks spares each new file a look at its maker's status, by telling when any umask may have changed.
type umasks struct {
	changes atomic.Uint64
	mu      sync.Mutex
	// asked holds the last umask that a process asked for, which it may not have yet.
	asked map[int]uint32
}

const unsetUmask = math.MaxUint32

func (w *Worker) noteUmask(mask uint32) error {
	numbers, err := w.thread.identify()
	if err = cmp.Or(w.confirm(), err); err != nil {
		return err
	}
	u := &w.umasks
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.asked == nil || len(u.asked) > 4096 {
		u.asked = map[int]uint32{}
	}
	u.asked[numbers.process] = mask
	u.changes.Add(1)
	return errContinue
}

func (w *Worker) callersUmask() (uint32, error) {
	t, u := w.thread, &w.umasks
	now := u.changes.Load() + 1
	if t.umaskAsOf == now {
		return t.umask, nil
	}
	status, err := t.status()
	if err != nil {
		return 0, err
	}
	mask, err := strconv.ParseUint(status.Field("Umask"), 8, 32)
	u.mu.Lock()
	defer u.mu.Unlock()
	// Outside the broker's full scope, changes of the umask are not seen.
	if asked, ok := u.asked[t.numbers.process]; err == nil && w.Changes && (!ok || asked == uint32(mask)) {
		t.umask, t.umaskAsOf = uint32(mask), now
	}
	return uint32(mask), err
}

// useUmask gives this thread the caller's umask. The kernel applies it, unless a default ACL has the say.
func (w *Worker) useUmask() error {
	if w.witnessing {
		return nil
	}
	mask, err := w.callersUmask()
	if err == nil && mask != w.umask {
		w.umask = mask
		unix.Umask(int(mask))
	}
	return err
}

// callingThread is the fileop.Caller of the call in hand.
type callingThread struct{ *Worker }

func (c callingThread) PID() int { return c.call.Thread }

// Argv is read again once any process of the unit has run a program.
func (c callingThread) Argv() []string {
	if t, now := c.thread, c.execs.Load()+1; t.argvAsOf != now || !c.Changes {
		t.argv, t.argvAsOf = readArgv(c.call.Thread), now
	}
	return c.thread.argv
}

func (c callingThread) Umask() uint32 {
	mask, _ := c.callersUmask() // If the thread is gone, so is the need for it.
	return mask
}

func (c callingThread) Process() *audit.Process { return c.thread.describer.Process(c.thread.id) }
