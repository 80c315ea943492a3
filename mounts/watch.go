package mounts

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts/quarantine"
)

const (
	// youth is how long a unit runs before directories are watched. Ending an
	// inotify watch takes longer than the whole of a short run, which the mount
	// table's own events and the last sweep cover.
	youth = 50 * time.Millisecond
	// lull lets a burst of changes end before a sweep.
	lull = 20 * time.Millisecond
	// breather keeps a busy unit from waking the watch at its every write.
	breather = 2 * time.Millisecond
	// blindTick paces the checks when the kernel has no inotify watches left.
	blindTick = 500 * time.Millisecond
)

// Hooks are called from the watch's goroutines, with no lock held.
type Hooks struct {
	Record func(audit.Event)
	// Stop says that protection is lost, and the unit must be killed.
	Stop func(error)
}

// Watch keeps a plan in force while its unit runs.
type Watch struct {
	plan    *Plan
	task    Task
	unit    state.Unit
	on      Hooks
	ns      *namespace
	sweeper *sweeper
	notify  *notifier // nil during the unit's youth

	wake     int           // an eventfd, for the goroutine that re-arms
	work     chan struct{} // for the one that sweeps
	finished chan struct{}
	running  sync.WaitGroup
	stop     sync.Once
}

// Watch starts re-arming and quarantine. Call it after Enforce, before the task starts.
func (p *Plan) Watch(t Task, unit state.Unit, on Hooks) (*Watch, error) {
	if err := p.saveBaseline(unit); err != nil {
		return nil, err
	}
	w := &Watch{
		plan: p, task: t, unit: unit, on: on, sweeper: newSweeper(p, quarantine.NewBox(unit), on.Record),
		work: make(chan struct{}, 1), finished: make(chan struct{}),
	}
	var err error
	if w.ns, err = openNamespace(t.PID); err != nil {
		return nil, err
	}
	if w.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		w.ns.close()
		return nil, err
	}
	// Whatever vanished since Enforce did so with nobody listening.
	w.poke()
	w.running.Go(w.keepArmed)
	return w, nil
}

// Finish makes the last sweep, once the task is dead. It returns all the paths
// that were quarantined, other than expected ones.
func (w *Watch) Finish() (quarantined []string, err error) {
	close(w.finished)
	w.poke()
	w.running.Wait()
	unix.Close(w.wake)
	// Each of these waits for a grace period of the kernel.
	go w.ns.close()
	if w.notify != nil {
		go unix.Close(w.notify.fd)
	}
	if err = w.sweeper.last(); err == nil {
		err = os.Remove(w.unit.Path(baselineName))
	}
	return w.sweeper.paths, err
}

func (w *Watch) poke() {
	_, _ = unix.Write(w.wake, []byte{0: 1, 7: 0}) // fails only if it is already pending
}

func (w *Watch) askForSweep() {
	select {
	case w.work <- struct{}{}:
	default:
	}
}

func (w *Watch) over() bool {
	select {
	case <-w.finished:
		return true
	default:
		return false
	}
}

func (w *Watch) fail(err error) {
	w.stop.Do(func() { w.on.Stop(err) })
}

// wait returns whether the mount table changed or the watch was poked.
func (w *Watch) wait(inotify int, timeout time.Duration) bool {
	fds := []unix.PollFd{
		{Fd: int32(w.wake), Events: unix.POLLIN},
		{Fd: int32(w.ns.mountinfo.Fd()), Events: unix.POLLPRI},
		{Fd: int32(inotify), Events: unix.POLLIN},
	}
	if _, err := unix.Poll(fds, int(timeout.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
		w.fail(fmt.Errorf("cannot watch the unit's mounts: %w", err))
		<-w.finished
	}
	if fds[0].Revents != 0 {
		_, _ = unix.Read(w.wake, make([]byte, 8)) // only to clear it
	}
	return fds[0].Revents|fds[1].Revents != 0
}

func (w *Watch) keepArmed() {
	for end := time.Now().Add(youth); time.Until(end) > time.Millisecond; {
		changed := w.wait(-1, max(time.Until(end), 0))
		if w.over() {
			return
		}
		if changed {
			w.rearm()
		}
	}
	w.notify = newNotifier()
	w.sweeper.watch = w.notify.watchRepo
	w.rearm()
	w.running.Go(w.keepSwept)
	for changed := false; !w.over(); {
		target, sweep := w.notify.read()
		timeout := -time.Millisecond
		if w.notify.err() != nil {
			timeout, changed = blindTick, true
		}
		if changed || target {
			w.rearm()
		}
		if sweep || changed || target {
			w.askForSweep()
		}
		if changed = w.wait(-1, breather); !changed {
			changed = w.wait(w.notify.fd, timeout)
		}
	}
}

// rearm restores what is missing, and stops the unit if it may have used the gap.
func (w *Watch) rearm() {
	p := w.plan
	p.mu.Lock()
	if w.notify != nil {
		w.notify.watchTargets(p)
	}
	restored, err := p.secure(w.ns, w.task)
	maps.DeleteFunc(restored, func(_ string, g Guard) bool { return g.Kind == Pin || g.target.volatile })
	var written map[string]bool
	if w.notify != nil {
		// A restored directory is a new one, which is not watched yet.
		if again, _ := w.notify.read(); again || len(restored) > 0 {
			w.poke()
		}
		written = w.notify.takeWritten()
	}
	var events []audit.Event
	for _, path := range slices.Sorted(maps.Keys(restored)) {
		g := restored[path]
		events = append(events, audit.Event{
			Kind: audit.MountRearmed, Source: audit.FromWatch, Path: path,
			Rule: g.target.rule.Pattern, Origin: g.target.rule.Origin.String(), Detail: "replaced on the host, and " + g.Kind.String() + " again",
		})
		if err == nil && g.place.bind.Writable && g.place.bind.Overlay == nil && written[g.place.host()] {
			err = fmt.Errorf("the host replaced %s, and it was written to before it could be protected again; review it", path)
		}
	}
	p.mu.Unlock()
	if err == nil && len(restored) > 0 {
		err = w.ns.checkHolders(w.task.PID, restored)
	} else if err != nil && len(written) == 0 && !alive(w.task.PID) {
		return
	}
	for _, event := range events {
		w.on.Record(event)
	}
	if err != nil {
		w.fail(err)
	}
}

func (w *Watch) keepSwept() {
	blind, pause := false, lull
	for {
		select {
		case <-w.finished:
			return
		case <-w.work:
		}
		select {
		case <-w.finished:
			return
		case <-time.After(pause):
		}
		work, began := w.notify.take(), time.Now()
		work.all = work.all || blind
		if w.sweep(work); blind {
			pause = max(blindTick, 10*time.Since(began)) // a tenth of a processor at most
		}
		if err := w.notify.err(); err != nil && !blind {
			blind = true
			w.on.Record(audit.Event{Kind: audit.Gap, Source: audit.FromWatch, Detail: err.Error() +
				": new files at protected paths are found late; raise the fs.inotify limits"})
		}
	}
}

// sweep reads the directories that changed, and goes below them only where it has not been.
func (w *Watch) sweep(work pending) {
	roots, repos := slices.Collect(maps.Values(work.scans)), slices.Collect(maps.Keys(work.repos))
	if work.all {
		w.plan.mu.RLock()
		roots, repos = w.plan.exposedRoots(), slices.Collect(maps.Keys(w.plan.repos))
		w.plan.mu.RUnlock()
	}
	seen := w.plan.newScan()
	seen.enter = func(d directory) bool {
		_, changed := work.scans[d.path]
		return !w.over() && !w.plan.holds(d.path) && (w.notify.watchScan(d) || changed || work.all)
	}
	seen.run(roots...)
	adopted, err := w.sweeper.sweep(seen, repos)
	if adopted {
		w.poke()
	}
	if err == nil && w.sweeper.taken > maxQuarantined {
		err = fmt.Errorf("more than %d files have appeared at protected paths", maxQuarantined)
	}
	if err != nil {
		w.fail(err)
	}
}
