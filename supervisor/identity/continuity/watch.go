package continuity

import (
	"fmt"
	"sync"
	"time"

	"agent-supervisor/supervisor/identity/receipt"
)

// A save is several steps. The check waits for quiet, and longer when the last
// step left a file missing or half written; but it never waits past maxSettle.
const (
	settleWhole = 40 * time.Millisecond
	settleTorn  = 750 * time.Millisecond
	maxSettle   = 2 * time.Second
)

type watch struct {
	stop, stopped chan struct{}
	timer         *time.Timer

	mu     sync.Mutex
	events *inotify
	// noticed counts the times that a facet was seen to change; judged, those
	// that a check has covered.
	noticed, judged int
	progress        sync.Cond
	due             time.Time
	ended           bool
}

// Watch checks whenever a facet changes, until Finish. It calls report from
// another goroutine, and never after Finish has returned.
func (g *Guard) Watch(report func(Outcome)) error {
	if len(g.seen.extent.Roots) == 0 && !g.heedsLedger() {
		return nil
	}
	var ledgerDir string
	if g.heedsLedger() {
		ledgerDir = g.agent.home.dir
	}
	events, err := newInotify(g.agent.policy.Workspace, g.seen.extent, ledgerDir)
	if err != nil {
		return watchError(err)
	}
	// The first check covers the time between Begin and now.
	w := &watch{events: events, timer: time.NewTimer(settleWhole), stop: make(chan struct{}), stopped: make(chan struct{})}
	w.progress.L = &w.mu
	g.watch.Store(w)
	go w.listen()
	go g.serve(w, report)
	return nil
}

func watchError(err error) error {
	return fmt.Errorf("cannot watch the identity's files: %w; raise fs.inotify.max_user_instances and max_user_watches", err)
}

// Settle returns once every change made before the call has been judged and
// reported. Called before output is let through, it keeps what a changed agent
// says behind the verdict. With no change it costs one system call. The caller
// must hold no lock that report needs.
func (g *Guard) Settle() {
	w := g.watch.Load()
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.notice()
	for noticed := w.noticed; w.judged < noticed && !w.ended; {
		w.progress.Wait()
	}
}

func (g *Guard) stopWatch() {
	if w := g.watch.Swap(nil); w != nil {
		close(w.stop)
		<-w.stopped
	}
}

func (w *watch) listen() {
	// It ends, with an error that says so, when the file is closed.
	_ = w.events.conn.Read(func(uintptr) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.notice()
		return false
	})
}

// notice schedules a check if a facet has changed. It needs mu.
func (w *watch) notice() {
	if w.ended || !w.events.drain() {
		return
	}
	w.noticed++
	if w.due.IsZero() {
		w.due = time.Now().Add(maxSettle)
	}
	pause := settleWhole
	if w.events.torn {
		pause = settleTorn
	}
	w.timer.Reset(min(pause, time.Until(w.due)))
}

func (g *Guard) serve(w *watch, report func(Outcome)) {
	for {
		select {
		case <-w.timer.C:
			g.checkAndArm(w, report)
		case <-w.stop:
			w.mu.Lock()
			w.ended = true
			w.progress.Broadcast()
			w.mu.Unlock()
			close(w.stopped)
			w.events.file.Close() // slow, so nobody waits for it
			return
		}
	}
}

func (g *Guard) checkAndArm(w *watch, report func(Outcome)) {
	w.mu.Lock()
	noticed, armErr := w.noticed, w.events.arm(g.seen.extent)
	w.due, w.events.torn = time.Time{}, false
	w.mu.Unlock()

	digest, halted, extent := g.seen.digest, g.halt, receipt.SumJSON(g.seen.extent)
	o, err := g.check(during) // the outcome tells of the error too
	if armErr != nil {
		g.failed, g.halt, o.Failed, o.Halt = true, true, true, true
		o.Notes = append(o.Notes, "identity: "+watchError(armErr).Error())
	}
	if g.halt != halted || g.seen.digest != digest {
		report(o)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.judged = noticed
	w.progress.Broadcast()
	// A new directory has gone unwatched so far.
	if err == nil && w.noticed == noticed && extent != receipt.SumJSON(g.seen.extent) {
		w.timer.Reset(settleWhole)
	}
}
