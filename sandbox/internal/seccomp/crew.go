package seccomp

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxPosts bounds the workers that wait for a call, since each call wakes them all.
	maxPosts = 4
	// maxWorkers allows for a call from each thread that a unit may have by default. Go allows 10,000 threads.
	maxWorkers = 9000
	// tick is how often the crew is reviewed while calls come.
	tick = 4 * time.Millisecond
	// loneTicks is for how long all calls must come from one thread to show that it is alone.
	loneTicks = 10
	// dense is how many calls in each of denseTicks show that their callers do little else. A compiler's burst is shorter.
	dense, denseTicks = 48, 4
	// several stands for a caller where there were more than one.
	several = -1
)

// crew decides how many workers wait for calls, and on which processors.
//
// The kernel runs a worker on its caller's processor, and the caller then on the worker's. That is
// best for one thread, which gets one worker that may follow it. Several threads would be herded
// together, so each worker then keeps to a share of the processors, and callers that have work of their
// own stay where they are. A worker that is held up is replaced.
//
// A worker writes only its own counters for a call. All the rest is done at a review.
type crew struct {
	employer employer
	limit    int
	all      *unix.CPUSet
	shares   []*unix.CPUSet

	// resting says that no review is due until there is a call, whose worker then rings.
	resting atomic.Bool
	ring    chan struct{}

	mu    sync.Mutex
	posts []*member
	hired int
	// caller has made all calls for this many ticks.
	caller int64
	alone  int
	// densely counts the latest ticks that were dense.
	densely int
	// handsOver is what the employer was last told.
	handsOver bool
}

// employer does what a crew decides.
type employer interface {
	// hire starts a worker, and does not wait for it.
	hire(*member)
	// handOver says whether a caller and its worker are to run on the same processor.
	handOver(bool)
}

// member is one worker of a crew.
type member struct {
	crew *crew
	// post holds the processors on which it is to wait. It is nil once it is to end.
	post atomic.Pointer[unix.CPUSet]
	// steps counts the beginnings and ends of its calls, and so is odd during one.
	steps atomic.Uint64
	// caller is the thread that has called it since the last review, or zero, or several.
	caller atomic.Int64

	// reviewed and gain are the steps at the last review, and how many were new then.
	reviewed, gain uint64
	// thread is its own, while that lives.
	thread int
	// pinned is the post at which its thread stands. Only that thread uses it.
	pinned *unix.CPUSet
}

func newCrew(cpus *unix.CPUSet, limit int, e employer) *crew {
	c := &crew{employer: e, limit: limit, all: cpus, shares: divide(cpus), ring: make(chan struct{}, 1), alone: loneTicks}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.staff()
	return c
}

// divide gives each post a row of the processors.
func divide(cpus *unix.CPUSet) []*unix.CPUSet {
	count := cpus.Count()
	shares := make([]*unix.CPUSet, min(count, maxPosts))
	for i := range shares {
		shares[i] = new(unix.CPUSet)
	}
	for cpu, given := 0, 0; given < count; cpu++ {
		if cpus.IsSet(cpu) {
			shares[given*len(shares)/count].Set(cpu)
			given++
		}
	}
	return shares
}

// run reviews the crew until done is closed.
func (c *crew) run(done <-chan struct{}) {
	// If Go has no processor to spare, it takes a worker's away at each wait, and wakes a thread to give it back.
	if wanted := len(c.shares) + 2; runtime.GOMAXPROCS(0) < wanted {
		runtime.GOMAXPROCS(wanted)
	}
	timer := time.NewTimer(tick)
	for {
		select {
		case <-done:
			return
		case <-c.ring:
		case <-timer.C:
			// A call that this review misses will ring.
			c.resting.Store(true)
			if !c.review() {
				continue
			}
			c.resting.Store(false)
		}
		timer.Reset(tick)
	}
}

// review says whether any call has come or is in hand.
func (c *crew) review() (busy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var calls uint64
	for i, m := range c.posts {
		steps := m.steps.Load()
		m.gain, m.reviewed = steps-m.reviewed, steps
		calls += m.gain / 2
		busy = busy || m.gain > 0 || steps%2 == 1
		if caller := m.caller.Swap(0); caller == several || caller != 0 && caller != c.caller {
			c.caller, c.alone = caller, 0
		}
		if m.gain == 0 && steps%2 == 1 && c.hired < c.limit {
			c.replace(i)
		}
	}
	if busy {
		c.alone++
	}
	c.densely++
	if calls < dense {
		c.densely = 0
	}
	c.staff()
	return busy
}

// staff fills the posts that are wanted, and gives each its processors.
func (c *crew) staff() {
	for len(c.posts) == 0 || c.alone < loneTicks && len(c.posts) < len(c.shares) && c.hired < c.limit {
		c.posts = append(c.posts, c.newMember())
	}
	if c.alone >= loneTicks && len(c.posts) > 1 {
		// A worker learns that it is to end at its next call, so the one that gets the calls goes first.
		busiest := slices.MaxFunc(c.posts, func(a, b *member) int { return cmp.Compare(a.gain, b.gain) })
		busiest.post.Store(nil)
		c.posts = slices.DeleteFunc(c.posts, func(m *member) bool { return m == busiest })
	}
	for i, m := range c.posts {
		if len(c.posts) == len(c.shares) {
			m.post.Store(c.shares[i])
		} else {
			m.post.Store(c.all)
		}
	}
	if handsOver := len(c.posts) == 1 || c.densely >= denseTicks; handsOver != c.handsOver {
		c.handsOver = handsOver
		c.employer.handOver(handsOver)
	}
}

func (c *crew) newMember() *member {
	m := &member{crew: c, pinned: c.all}
	m.post.Store(c.all)
	c.hired++
	c.employer.hire(m)
	return m
}

func (c *crew) replace(i int) {
	m := c.posts[i]
	m.post.Store(nil)
	if m.thread != 0 {
		_ = unix.SchedSetaffinity(m.thread, c.all) // If it stays where it is, it is only slower.
	}
	c.posts[i] = c.newMember()
}

// arrive is for the worker's thread, before its first call.
func (m *member) arrive() {
	m.crew.mu.Lock()
	defer m.crew.mu.Unlock()
	m.thread = unix.Gettid()
}

// ready puts the worker's thread at its post. It is false if the worker is to end.
func (m *member) ready() bool {
	post := m.post.Load()
	if post != nil && post != m.pinned {
		m.pinned = post
		_ = unix.SchedSetaffinity(0, post) // If those have been taken from us, it runs where it may.
	}
	return post != nil
}

// begin is for a worker that has received a thread's call, and end for one that has answered it.
func (m *member) begin(thread int) {
	m.steps.Add(1)
	if last := m.caller.Load(); last == 0 {
		m.caller.Store(int64(thread))
	} else if last != int64(thread) {
		m.caller.Store(several)
	}
	if c := m.crew; c.resting.Load() && c.resting.Swap(false) {
		select {
		case c.ring <- struct{}{}:
		default:
		}
	}
}

func (m *member) end() { m.steps.Add(1) }

// stepAside has another take the worker's place for good.
func (m *member) stepAside() {
	c := m.crew
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.posts, m); i >= 0 && c.hired < c.limit {
		c.replace(i)
	}
}

// leave is for the worker's thread, before it ends.
func (m *member) leave() {
	m.crew.mu.Lock()
	defer m.crew.mu.Unlock()
	m.thread = 0
	m.crew.hired--
}
