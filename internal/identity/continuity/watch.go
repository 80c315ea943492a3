package continuity

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/identity/receipt"
)

// A save is several steps. The check waits for quiet, and longer when the last
// step left a file missing or half written; but it never waits past maxSettle.
const (
	settleWhole = 40 * time.Millisecond
	settleTorn  = 750 * time.Millisecond
	maxSettle   = 2 * time.Second
)

// The kernel takes milliseconds to take watches down, so a run gets none until
// it speaks or has lasted this long. The first check covers the time before.
const (
	armAfter = 100 * time.Millisecond
	// armBareAfter is for an agent that has no facet's file yet.
	armBareAfter = time.Second
)

// gather keeps any busy unit in the workspace from waking the watch at its every change. Settle does not wait for it.
const gather = 20 * time.Millisecond

type watch struct {
	stop, stopped chan struct{}
	running       sync.WaitGroup
	timer         *time.Timer
	began         time.Time

	mu     sync.Mutex
	events *events
	// noticed counts the times that a facet may have changed; judged, those
	// that a check has covered.
	noticed, judged int
	progress        sync.Cond
	due             time.Time
	// unarmed says that there are facets, but no watches on them yet.
	unarmed bool
	// search makes the next check look for new files too.
	search bool
	ended  bool
}

// Watch checks whenever a facet changes, until Finish. It calls report from
// another goroutine, and never after Finish has returned.
func (c *Checker) Watch(report func(Outcome)) error {
	var ledgerDir string
	if c.heedsLedger() {
		ledgerDir = c.agent.location.dir
	}
	events, err := newEvents(c.agent.source.Workspace, c.agent.patterns(), ledgerDir)
	switch {
	case err != nil && c.bare():
		return nil // the last check finds what appears
	case err != nil:
		return watchError(err)
	}
	w := &watch{events: events, began: time.Now(), stop: make(chan struct{}), stopped: make(chan struct{}), unarmed: !c.bare(), search: c.bare()}
	w.timer = time.NewTimer(armAfter)
	if c.bare() {
		w.timer.Reset(armBareAfter)
	}
	w.progress.L = &w.mu
	c.watch.Store(w)
	w.running.Go(w.listen)
	w.running.Go(func() { c.serve(w, report) })
	return nil
}

// bare says that there is nothing yet whose change could go unseen.
func (c *Checker) bare() bool { return len(c.seen.extent.Roots) == 0 && !c.heedsLedger() }

func watchError(err error) error {
	return fmt.Errorf("cannot watch the identity's files: %w; raise fs.inotify.max_user_instances and max_user_watches", err)
}

// Settle returns once every change made before the call has been judged and
// reported. Called before output is let through, it keeps what a changed agent
// says behind the verdict. With no change it costs one system call. The caller
// must hold no lock that report needs.
func (c *Checker) Settle() {
	w := c.watch.Load()
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notice()
	if w.unarmed && w.noticed == w.judged {
		w.noticed++
		w.timer.Reset(0)
	}
	for noticed := w.noticed; w.judged < noticed && !w.ended; {
		w.progress.Wait()
	}
}

// Recheck brings on a check, for a caller who has seen a file appear where the
// checker has no watch. It does not wait, and passes over a path of no facet.
func (c *Checker) Recheck(hostPath string) { c.recheck(hostPath, false) }

// Replaced is Recheck for a file that the supervisor has put in place or removed. That is whole, so no output need wait for more of it.
func (c *Checker) Replaced(hostPath string) { c.recheck(hostPath, true) }

func (c *Checker) recheck(hostPath string, whole bool) {
	w := c.watch.Load()
	if w == nil {
		return
	}
	name, inside := strings.CutPrefix(hostPath, c.agent.policy.Workspace+"/")
	if _, covered := w.events.patterns.Covers(name); inside && covered {
		w.mu.Lock()
		defer w.mu.Unlock()
		if whole {
			w.notice()
			w.events.torn = false
		}
		w.schedule()
	}
}

// brief says that the run was over at once, in silence, and with no sign of a
// change. Searching the whole workspace again would be much of what it costs.
func (w *watch) brief() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.noticed == 0 && time.Since(w.began) < armAfter
}

// stopWatch returns once no check runs. closed waits for the watches to be
// taken down, which the caller can do other work beside.
func (c *Checker) stopWatch() (closed func()) {
	w := c.watch.Swap(nil)
	if w == nil {
		return func() {}
	}
	close(w.stop)
	<-w.stopped
	return w.running.Wait
}

func (w *watch) listen() {
	defer w.events.close()
	// A short run has no watches, and needs no thread to wait for them.
	w.pause(armAfter)
	for w.events.wait() {
		w.mu.Lock()
		before := w.noticed
		w.notice()
		idle := w.noticed == before
		w.mu.Unlock()
		if idle {
			w.pause(gather)
		}
	}
}

func (w *watch) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-w.stop:
	}
}

// notice schedules a check if a facet has changed. It needs mu.
func (w *watch) notice() {
	if !w.ended && w.events.drain() {
		w.schedule()
	}
}

// schedule needs mu.
func (w *watch) schedule() {
	w.noticed++
	w.search = true
	if w.due.IsZero() {
		w.due = time.Now().Add(maxSettle)
	}
	pause := settleWhole
	if w.events.torn {
		pause = settleTorn
	}
	w.timer.Reset(min(pause, time.Until(w.due)))
}

func (c *Checker) serve(w *watch, report func(Outcome)) {
	for {
		select {
		case <-w.timer.C:
			c.checkAndArm(w, report)
		case <-w.stop:
			w.mu.Lock()
			w.ended = true
			w.progress.Broadcast()
			w.mu.Unlock()
			close(w.stopped)
			w.events.interrupt()
			return
		}
	}
}

func (c *Checker) checkAndArm(w *watch, report func(Outcome)) {
	w.mu.Lock()
	if w.unarmed {
		w.noticed++ // output that comes during the first check waits for it
	}
	noticed, search, armErr := w.noticed, w.search, w.events.arm(c.seen.extent)
	w.due, w.events.torn, w.search, w.unarmed = time.Time{}, false, false, false
	w.mu.Unlock()

	if search {
		c.search()
	}
	digest, halted, extent := c.seen.digest, c.halt, receipt.SumJSON(c.seen.extent)
	var o Outcome
	var err error
	if armErr != nil && !c.bare() {
		err = watchError(armErr)
		o = c.unchecked(during, err)
	} else {
		o, err = c.check(during) // the outcome tells of the error too
	}
	if c.halt != halted || c.seen.digest != digest {
		report(o)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.judged = noticed
	w.progress.Broadcast()
	// A new file or directory has gone unwatched so far.
	if err == nil && extent != receipt.SumJSON(c.seen.extent) {
		w.unarmed = true
		if w.noticed == noticed {
			w.timer.Reset(settleWhole)
		}
	}
}
