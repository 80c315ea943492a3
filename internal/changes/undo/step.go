package undo

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A step ends after a pause, or when it has lasted long enough.
	pause   = time.Second
	longest = 10 * time.Second
	// beat is how often the recorder looks at the files that are being written, and gives a sign of life.
	beat = 40 * time.Millisecond
	// maxCommands bounds those that the recorder remembers in one step.
	maxCommands = 1024
)

// step is the one that is being recorded.
type step struct {
	number uint32
	// began is zero between two steps.
	began, changed time.Time
	commands       map[string]uint64
	// digests counts the files that were read for one.
	digests int
}

// begin starts a step, unless one is under way.
func (r *Recorder) begin(now time.Time) {
	if !r.step.began.IsZero() {
		return
	}
	r.step = step{number: r.step.number, began: now, changed: now, commands: map[string]uint64{}}
	r.log.add(&record{Op: opBegin, Flags: r.undoing, Time: now.UnixNano()})
	r.clock.wake()
}

// command returns the number that stands for a command in this step.
func (r *Recorder) command(argv string) uint64 {
	if number, known := r.step.commands[argv]; known || argv == "" {
		return number
	}
	if len(r.step.commands) == maxCommands {
		clear(r.step.commands)
	}
	number, shown := uint64(len(r.step.commands)+1), argv
	if r.redact != nil {
		words := strings.Split(argv, "\x00")
		for i, word := range words {
			words[i] = r.redact(word)
		}
		shown = strings.Join(words, "\x00")
	}
	r.step.commands[argv] = number
	r.log.add(&record{Op: opCommand, Serial: number, Argv: shown})
	return number
}

// tick looks at the files that are due, and ends the step if that is.
func (r *Recorder) tick() {
	now := time.Now()
	for _, w := range r.watched(func(w *writing) bool { return !now.Before(w.next) }) {
		r.lookAlone(w)
	}
	r.mu.Lock()
	s := r.step
	due := !s.began.IsZero() && r.undoing == 0 && (now.Sub(s.changed) >= pause || now.Sub(s.began) >= longest)
	// The disk may be full. The next change then tries again, and is refused.
	if r.log.flush() == nil && s.began.IsZero() && len(r.writing) == 0 {
		r.clock.rest()
	}
	r.mu.Unlock()
	if !due {
		return
	}
	r.gate.Lock()
	defer r.gate.Unlock()
	if r.undoing == 0 && r.step.number == s.number {
		_ = r.endStep(false)
	}
}

// settle ends the step, if one is under way. Final says that nothing writes any more.
func (r *Recorder) settle(final bool) error {
	r.gate.Lock()
	defer r.gate.Unlock()
	return r.endStep(final)
}

// setUndoing ends the step with some flags, and gives others to those that follow.
func (r *Recorder) setUndoing(ended, how flags) error {
	r.gate.Lock()
	defer r.gate.Unlock()
	r.mu.Lock()
	r.undoing |= ended
	r.mu.Unlock()
	err := r.endStep(false)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.undoing = how
	return err
}

// begun says whether there has been a change.
func (r *Recorder) begun() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log != nil
}

// flush lets a reader see all that has been recorded.
func (r *Recorder) flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.flush()
}

func (r *Recorder) endStep(final bool) error {
	for _, w := range r.watched(func(*writing) bool { return true }) {
		r.look(w, true, final)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log == nil {
		return nil
	}
	if !r.step.began.IsZero() {
		r.log.add(&record{Op: opEnd, Flags: r.undoing & isFinished, Time: r.step.changed.UnixNano()})
		r.step = step{number: r.step.number + 1}
	}
	return r.log.flush()
}

// clock calls functions at each beat, for as long as there is something to look after.
type clock struct {
	awake   atomic.Bool
	wakes   []chan struct{}
	stopped chan struct{}
	running sync.WaitGroup
}

// start gives each function a goroutine, so that none waits for another.
func (c *clock) start(functions ...func()) {
	c.stopped = make(chan struct{})
	for _, f := range functions {
		woken := make(chan struct{}, 1)
		c.wakes = append(c.wakes, woken)
		c.running.Go(func() {
			for {
				var next <-chan time.Time
				if c.awake.Load() {
					next = time.After(beat)
				}
				select {
				case <-next:
					f()
				case <-woken:
				case <-c.stopped:
					return
				}
			}
		})
	}
}

func (c *clock) wake() {
	if c.awake.Swap(true) {
		return
	}
	for _, woken := range c.wakes {
		select {
		case woken <- struct{}{}:
		default:
		}
	}
}

func (c *clock) rest() { c.awake.Store(false) }

func (c *clock) stop() {
	close(c.stopped)
	c.running.Wait()
}
