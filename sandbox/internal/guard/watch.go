package guard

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
	"agent-supervisor/policy"
)

const (
	// unwatched is how long a unit runs before directories are watched. Closing an
	// inotify watch takes longer than the whole of a short run, and until then
	// the mount table's own events tell of every guard that goes.
	unwatched = 50 * time.Millisecond
	// pause keeps a busy unit from waking the watch at its every write.
	pause = 5 * time.Millisecond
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
	notify *notifier  // nil at first
	// changed holds when the plan last found each host path changed.
	changed map[string]time.Time
	// appeared holds the host paths that were reported as new.
	appeared map[string]bool
	// came holds by their host paths the hidden names that inotify has seen since the last arming.
	came   map[string]mounts.Guard
	failed bool

	hinting sync.Mutex
	hints   map[string]bool // directories of the host to look in
}

func (gs *Guards) startWatch(ctx context.Context) (err error) {
	w := &gs.watch
	if w.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	w.began, w.changed, w.appeared = time.Now(), map[string]time.Time{}, map[string]bool{}
	w.came, w.hints = map[string]mounts.Guard{}, map[string]bool{}
	// A unit that is being stopped must stay guarded until it is dead.
	w.ctx, w.stop = context.WithCancel(context.WithoutCancel(ctx))
	w.running.Go(gs.keepArmed)
	return nil
}

func (gs *Guards) stopWatch() {
	w := &gs.watch
	w.stop()
	w.poke()
	w.running.Wait()
	// An Add or a Rearm may still be at work.
	w.mu.Lock()
	defer w.mu.Unlock()
	unix.Close(w.wake)
	if w.notify != nil {
		gs.closing.Go(func() { unix.Close(w.notify.fd) })
	}
}

func (w *watch) poke() {
	_, _ = unix.Write(w.wake, []byte{0: 1, 7: 0}) // It fails only if a poke is pending.
}

// hint has the watch look for guarded names in a directory of the host.
func (w *watch) hint(dir string) {
	w.hinting.Lock()
	defer w.hinting.Unlock()
	if !w.hints[dir] {
		w.hints[dir] = true
		w.poke()
	}
}

func (w *watch) takeHints() []string {
	w.hinting.Lock()
	defer w.hinting.Unlock()
	defer clear(w.hints)
	return slices.Sorted(maps.Keys(w.hints))
}

// wait returns whether the mount table changed or the watch was poked.
func (gs *Guards) wait(inotify int, timeout time.Duration) bool {
	fds := []unix.PollFd{
		{Fd: int32(gs.watch.wake), Events: unix.POLLIN},
		{Fd: int32(gs.ns.mountinfo.Fd()), Events: unix.POLLPRI},
		{Fd: int32(inotify), Events: unix.POLLIN},
	}
	if _, err := unix.Poll(fds, int(timeout.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
		gs.o.Observer.Lost(fmt.Errorf("cannot watch the unit's mounts: %w", err))
		<-gs.watch.ctx.Done()
	}
	if fds[0].Revents != 0 {
		_, _ = unix.Read(gs.watch.wake, make([]byte, 8)) // only to clear it
	}
	return fds[0].Revents|fds[1].Revents != 0
}

func (gs *Guards) keepArmed() {
	w := &gs.watch
	for end := time.Now().Add(unwatched); time.Until(end) > time.Millisecond; {
		changed := gs.wait(-1, max(time.Until(end), 0))
		if w.ctx.Err() != nil {
			return
		}
		if !changed {
			continue
		}
		// The event may be that of our own first mounts.
		if missing, stale, err := gs.ns.missing(gs.Plan().Guards()); stale || len(missing) > 0 || err != nil {
			gs.rearm()
		}
	}
	notify := newNotifier(gs.ns, gs.o.Mode)
	w.mu.Lock()
	w.notify = notify
	notify.follow(gs.Plan())
	w.mu.Unlock()
	for changed, blind := true, false; w.ctx.Err() == nil; {
		w.mu.Lock()
		changed = notify.read(gs.Plan(), w) || changed
		failure := notify.failure
		w.mu.Unlock()
		if changed || blind {
			gs.rearm()
		}
		if failure != nil && !blind {
			blind = true
			gs.o.Observer.Record(audit.Event{Kind: audit.Gap, Source: audit.FromWatch, Detail: "inotify: " + failure.Error() +
				": the host's changes to guarded files are noticed late; raise the fs.inotify limits"})
		}
		timeout := -time.Millisecond
		if blind {
			timeout = blindTick
		}
		changed = gs.wait(-1, pause) || gs.wait(notify.fd, timeout)
	}
}

// Rearm puts the guards back at once, after the changes that were noted in the journal.
func (gs *Guards) Rearm() {
	gs.o.Journal.Settle()
	gs.rearm()
}

// rearm restores what is missing, and stops the unit if it may have used the gap.
func (gs *Guards) rearm() {
	w := &gs.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed || w.ctx.Err() != nil {
		return
	}
	began := time.Now()
	restored, err := gs.secure(w.ctx, w.takeHints())
	restored = slices.DeleteFunc(restored, func(g mounts.Guard) bool { return g.Kind == mounts.Pin || g.Volatile })
	gs.reportExposed(restored, w.came, began)
	clear(w.came)
	if w.notify != nil {
		// A restored directory is a new one, and may have changed before it was watched.
		fresh := w.notify.follow(gs.Plan())
		if w.notify.read(gs.Plan(), w) || fresh {
			w.poke()
		}
		written := w.notify.checkWritten(restored)
		err = cmp.Or(err, written)
	}
	if err == nil && len(restored) > 0 {
		err = gs.checkHolders(restored)
	} else if !errors.Is(err, errWritten) && (w.ctx.Err() != nil || !alive(gs.task.PID())) {
		return
	}
	if err != nil {
		w.failed = true
		gs.o.Observer.Lost(err)
	}
}

// secure revises the plan and arms guards until all are in place. It returns those that were not.
func (gs *Guards) secure(ctx context.Context, dirs []string) (restored []mounts.Guard, err error) {
	for attempt := 1; ; attempt++ {
		moved, err := gs.revise(ctx, dirs)
		if err != nil {
			return restored, err
		}
		missing, stale, err := gs.ns.missing(gs.Plan().Guards())
		switch {
		case err != nil || len(missing) == 0 && (!stale || moved):
			return restored, err
		case attempt == attempts && gs.o.Mode.outlasts() && !gs.watch.began.IsZero() && !slices.ContainsFunc(missing, gs.exposes):
			// The broker holds the names while the host is at it.
			gs.watch.poke()
			return restored, nil
		case attempt == attempts && len(missing) == 0:
			return restored, errors.New("guarded files are being replaced without a pause")
		case attempt == attempts:
			return restored, fmt.Errorf("%s cannot be kept %s", missing[0].Path, missing[0].Kind)
		}
		if err := gs.armMore(ctx, missing); err != nil {
			return restored, err
		}
		restored = append(restored, missing...)
	}
}

// revise says whether the host has moved the workspace. The plan then stays
// as it is: it is in the unit's paths, and those have not changed.
func (gs *Guards) revise(ctx context.Context, dirs []string) (moved bool, err error) {
	began := time.Now()
	next, err := gs.revision(ctx, gs.Layout(), mounts.News{Dirs: dirs})
	if errors.Is(err, mounts.ErrMoved) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	previous := gs.plan.Swap(next)
	if !gs.watch.began.IsZero() {
		gs.report(previous, next, began)
	}
	return false, nil
}

// report records how the guarded files of two plans differ. The second was begun at looked.
func (gs *Guards) report(before, after *mounts.Plan, looked time.Time) {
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
	record := func(kind audit.Kind, g mounts.Guard, detail string) { gs.record(kind, g, detail, looked) }
	for _, host := range slices.Sorted(maps.Keys(is)) {
		switch g := is[host]; {
		case was[host].Path == "" && !gs.watch.appeared[host] && !gs.hadGuard(host):
			gs.watch.appeared[host] = true
			record(audit.PathAppeared, g, "it is "+g.Kind.String()+" from now on")
		case was[host].Path == "" || was[host].File != g.File:
			record(audit.MountRearmed, g, "it was replaced, and is "+g.Kind.String()+" again")
		}
	}
	for _, host := range slices.Sorted(maps.Keys(was)) {
		if _, err := os.Lstat(host); is[host].Path == "" && safefs.Gone(err) {
			gs.o.Mode.removed(func(detail string) { record(audit.MountRearmed, was[host], detail) })
		}
	}
	gs.watch.forgetAllBut(is)
}

// forgetAllBut bounds what is kept of the paths that have gone. One that comes back is taken for new.
func (w *watch) forgetAllBut(guarded map[string]mounts.Guard) {
	if len(w.changed) <= len(guarded)+2*maxPassing {
		return
	}
	for host := range w.changed {
		if guarded[host].Path == "" {
			delete(w.changed, host)
			delete(w.appeared, host)
		}
	}
}

// record tells of a change to a guarded file, which was seen by a look that began at looked.
func (gs *Guards) record(kind audit.Kind, g mounts.Guard, detail string, looked time.Time) {
	event := gs.changeEvent(kind, g.Host, g.Rule, cmp.Or(gs.watch.changed[g.Host], gs.watch.began))
	gs.watch.changed[g.Host] = looked
	event.Path, event.Detail, event.Exposed = g.Path, detail, gs.exposes(g)
	event.Expected = kind == audit.PathAppeared && gs.Plan().Expects(g.Path)
	if event.Actor != audit.ByGit {
		gs.o.Observer.Record(event)
	}
}

func (gs *Guards) hadGuard(host string) bool {
	return slices.ContainsFunc(gs.first.Guards(), func(g mounts.Guard) bool { return g.Host == host })
}

func (gs *Guards) changeEvent(kind audit.Kind, host string, rule policy.Rule, since time.Time) audit.Event {
	event := audit.Event{Kind: kind, Source: audit.FromWatch, Path: host, Rule: rule.Pattern, Origin: rule.Origin.String()}
	event.Actor, event.By = gs.o.Journal.Actor(host, since)
	return event
}
