package seccomp

import (
	"sync"
	"time"
)

// MaxWorkers bounds the calls that are looked at together.
const MaxWorkers = 128

const (
	// maxIdle lets one worker take a call and leave another waiting.
	maxIdle = 2
	// longRun is how many calls in a row from one thread show that it is alone.
	longRun = 64
	nap     = time.Millisecond
)

// crew decides how many workers wait for the next call. One must, since any signal
// interrupts a call that has not been received. Few should, since each call wakes them all.
type crew struct {
	hire    func()
	recall  chan struct{}
	dismiss chan struct{}

	mu                   sync.Mutex
	hired, idle, benched int
	napping              bool
	// run counts the calls since one came from another thread than the last.
	thread, run int
}

func newCrew(hire func()) *crew {
	return &crew{hire: hire, recall: make(chan struct{}, MaxWorkers), dismiss: make(chan struct{}), hired: 1, idle: 1}
}

// took is for a worker that has received a thread's call.
func (c *crew) took(thread int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.run++
	if thread != c.thread {
		c.thread, c.run = thread, 0
	}
	switch {
	case c.idle > 1:
		c.idle--
	case c.benched > 0:
		c.benched--
		c.recall <- struct{}{}
	case c.hired < MaxWorkers:
		c.hired++
		c.hire()
	default:
		c.idle--
	}
}

// finish sends a worker's reply, and returns when the worker is to wait for another call.
func (c *crew) finish(reply func()) {
	// The reply may cost us the processor, so the worker is counted first.
	c.mu.Lock()
	spare, naps := c.idle == maxIdle, c.idle == 1 && c.run >= longRun && !c.napping
	c.napping = c.napping || naps
	if spare {
		c.benched++
	} else {
		c.idle++
	}
	run := c.run
	c.mu.Unlock()
	reply()
	if spare {
		select {
		case <-c.recall:
		case <-c.dismiss:
		}
	}
	for naps {
		// A lone thread needs one worker. This one is back once that blocks, or another thread calls.
		time.Sleep(nap)
		c.mu.Lock()
		naps, run = c.run > run, c.run
		c.napping = naps
		c.mu.Unlock()
	}
}
