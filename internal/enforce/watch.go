package enforce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

const (
	// youth is how long a unit runs before directories are watched. Closing an
	// inotify watch takes longer than the whole of a short run, and until then
	// the mount table's own events tell of every guard that goes.
	youth = 50 * time.Millisecond
	// breather keeps a busy unit from waking the watch at its every write.
	breather = 5 * time.Millisecond
	// blindTick paces the checks when the kernel has no inotify watches left.
	blindTick = 500 * time.Millisecond
	// attempts bounds the race with a host that saves a file again and again.
	attempts = 50
)

// watch is the state of the goroutine that arms guards again.
type watch struct {
	ctx     context.Context
	stop    context.CancelFunc
	wake    int // an eventfd
	running sync.WaitGroup
	began   time.Time

	mu     sync.Mutex // held while guards are armed, and for the rest
	notify *notifier  // nil during the unit's youth
	// changed holds when the plan last found each host path changed.
	changed map[string]time.Time
	// appeared holds the host paths that were reported as new.
	appeared map[string]bool
	failed   bool

	hinting sync.Mutex
	hints   []string // directories of the host to look in
}

func (e *Enforcer) startWatch(ctx context.Context) (err error) {
	w := &e.watch
	if w.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	w.began, w.changed, w.appeared = time.Now(), map[string]time.Time{}, map[string]bool{}
	// A unit that is being stopped must stay guarded until it is dead.
	w.ctx, w.stop = context.WithCancel(context.WithoutCancel(ctx))
	w.running.Go(e.keepArmed)
	return nil
}

func (e *Enforcer) stopWatch() {
	w := &e.watch
	w.stop()
	w.poke()
	w.running.Wait()
	// An Add or a Rearm may still be at work.
	w.mu.Lock()
	defer w.mu.Unlock()
	unix.Close(w.wake)
	if w.notify != nil {
		e.closing.Go(func() { unix.Close(w.notify.fd) })
	}
}

func (w *watch) poke() {
	_, _ = unix.Write(w.wake, []byte{0: 1, 7: 0}) // It fails only if a poke is pending.
}

// hint has the watch look for guarded names in a directory of the host.
func (w *watch) hint(dir string) {
	w.hinting.Lock()
	defer w.hinting.Unlock()
	if !slices.Contains(w.hints, dir) {
		w.hints = append(w.hints, dir)
		w.poke()
	}
}

func (w *watch) takeHints() []string {
	w.hinting.Lock()
	defer w.hinting.Unlock()
	hints := w.hints
	w.hints = nil
	return hints
}

// wait returns whether the mount table changed or the watch was poked.
func (e *Enforcer) wait(inotify int, timeout time.Duration) bool {
	fds := []unix.PollFd{
		{Fd: int32(e.watch.wake), Events: unix.POLLIN},
		{Fd: int32(e.ns.mountinfo.Fd()), Events: unix.POLLPRI},
		{Fd: int32(inotify), Events: unix.POLLIN},
	}
	if _, err := unix.Poll(fds, int(timeout.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
		e.o.Observer.Lost(fmt.Errorf("cannot watch the unit's mounts: %w", err))
		<-e.watch.ctx.Done()
	}
	if fds[0].Revents != 0 {
		_, _ = unix.Read(e.watch.wake, make([]byte, 8)) // only to clear it
	}
	return fds[0].Revents|fds[1].Revents != 0
}

func (e *Enforcer) keepArmed() {
	w := &e.watch
	for end := time.Now().Add(youth); time.Until(end) > time.Millisecond; {
		changed := e.wait(-1, max(time.Until(end), 0))
		if w.ctx.Err() != nil {
			return
		}
		if !changed {
			continue
		}
		// The event may be that of our own first mounts.
		if missing, stale, err := e.ns.missing(e.Plan().Guards()); stale || len(missing) > 0 || err != nil {
			e.rearm()
		}
	}
	notify := newNotifier(e.ns, !e.o.Brokered)
	w.mu.Lock()
	w.notify = notify
	notify.follow(e.Plan())
	w.mu.Unlock()
	for changed, blind := true, false; w.ctx.Err() == nil; {
		w.mu.Lock()
		changed = notify.read(e.Plan(), w) || changed
		failure := notify.failure
		w.mu.Unlock()
		if changed || blind {
			e.rearm()
		}
		if failure != nil && !blind {
			blind = true
			e.o.Observer.Record(audit.Event{Kind: audit.Gap, Source: audit.FromWatch, Detail: "inotify: " + failure.Error() +
				": the host's changes to guarded files are noticed late; raise the fs.inotify limits"})
		}
		timeout := -time.Millisecond
		if blind {
			timeout = blindTick
		}
		if changed = e.wait(-1, breather); !changed {
			changed = e.wait(notify.fd, timeout)
		}
	}
}

// Rearm puts the guards back at once, after the changes that Note announced.
func (e *Enforcer) Rearm() {
	e.settleNotes()
	e.rearm()
}

// rearm restores what is missing, and stops the unit if it may have used the gap.
func (e *Enforcer) rearm() {
	w := &e.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed || w.ctx.Err() != nil {
		return
	}
	restored, err := e.secure(w.ctx, w.takeHints())
	restored = slices.DeleteFunc(restored, func(g mounts.Guard) bool { return g.Kind == mounts.Pin || g.Volatile })
	if w.notify != nil {
		// A restored directory is a new one, and may have changed before it was watched.
		if fresh := w.notify.follow(e.Plan()); w.notify.read(e.Plan(), w) || fresh {
			w.poke()
		}
		err = cmp.Or(err, w.notify.checkWritten(restored))
	}
	if err == nil && len(restored) > 0 {
		err = e.ns.checkHolders(e.task.PID(), restored, e.o.Brokered)
	} else if !errors.Is(err, errWritten) && (w.ctx.Err() != nil || !alive(e.task.PID())) {
		return
	}
	if w.failed = err != nil; w.failed {
		e.o.Observer.Lost(err)
	}
}

// secure revises the plan and arms guards until all are in place. It returns those that were not.
func (e *Enforcer) secure(ctx context.Context, dirs []string) (restored []mounts.Guard, err error) {
	for attempt := 1; ; attempt++ {
		moved, err := e.revise(ctx, dirs)
		if err != nil {
			return restored, err
		}
		missing, stale, err := e.ns.missing(e.Plan().Guards())
		switch {
		case err != nil || len(missing) == 0 && (!stale || moved):
			return restored, err
		case attempt == attempts && e.o.Brokered && !e.watch.began.IsZero():
			// The broker holds the names while the host is at it.
			e.watch.poke()
			return restored, nil
		case attempt == attempts && len(missing) == 0:
			return restored, errors.New("guarded files are being replaced without a pause")
		case attempt == attempts:
			return restored, fmt.Errorf("%s cannot be kept %s", missing[0].Path, missing[0].Kind)
		}
		if err := e.task.Arm(ctx, e.mounts(missing)); err != nil {
			return restored, err
		}
		restored = append(restored, missing...)
	}
}

// revise says whether the host has moved the workspace. The plan then stays
// as it is: it is in the unit's paths, and those have not changed.
func (e *Enforcer) revise(ctx context.Context, dirs []string) (moved bool, err error) {
	began := time.Now()
	next, err := e.revision(ctx, e.Layout(), mounts.News{Dirs: dirs})
	if errors.Is(err, mounts.ErrMoved) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	if previous := e.plan.Swap(next); !e.watch.began.IsZero() {
		e.report(previous, next, began)
	}
	return false, nil
}

// report records how the guarded files of two plans differ. The second was begun at looked.
func (e *Enforcer) report(before, after *mounts.Plan, looked time.Time) {
	files := func(plan *mounts.Plan) map[string]mounts.Guard {
		byPath := map[string]mounts.Guard{}
		for _, g := range plan.Guards() {
			if g.Kind != mounts.Pin && !g.Volatile && !g.Staged {
				byPath[g.Host] = g
			}
		}
		return byPath
	}
	was, is := files(before), files(after)
	record := func(kind audit.Kind, g mounts.Guard, detail string) {
		event := e.changeEvent(kind, g.Host, g.Rule, cmp.Or(e.watch.changed[g.Host], e.watch.began))
		e.watch.changed[g.Host] = looked
		event.Path, event.Detail, event.Expected = g.Path, detail, kind == audit.PathAppeared && after.Expects(g.Path)
		if event.Actor != audit.ByGit {
			e.o.Observer.Record(event)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(is)) {
		switch g := is[host]; {
		case was[host].Path == "" && !e.watch.appeared[host] && !e.hadGuard(host):
			e.watch.appeared[host] = true
			record(audit.PathAppeared, g, "it is "+g.Kind.String()+" from now on")
		case was[host].Path == "" || was[host].File != g.File:
			record(audit.MountRearmed, g, "it was replaced, and is "+g.Kind.String()+" again")
		}
	}
	for _, host := range slices.Sorted(maps.Keys(was)) {
		if _, err := os.Lstat(host); is[host].Path == "" && safefs.Gone(err) && !e.o.Brokered {
			record(audit.MountRearmed, was[host], "it was removed, which leaves nothing to guard")
		}
	}
}

func (e *Enforcer) hadGuard(host string) bool {
	return slices.ContainsFunc(e.first.Guards(), func(g mounts.Guard) bool { return g.Host == host })
}
