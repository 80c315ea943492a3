package egress

import (
	"context"
	"io"
	"sync"
)

// work is all that a gateway has under way.
type work struct {
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex
	busy   sync.WaitGroup
}

func newWork() *work {
	w := new(work)
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w
}

// enter admits something that end must wait for, unless it is too late. The
// caller finishes with leave.
func (w *work) enter() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return false
	}
	w.busy.Add(1)
	return true
}

func (w *work) leave() { w.busy.Done() }

// spawn runs f in the background, unless it is too late.
func (w *work) spawn(f func()) bool {
	if !w.enter() {
		return false
	}
	go func() {
		defer w.leave()
		f()
	}()
	return true
}

// own closes c at the end, unless release is called first.
func (w *work) own(c io.Closer) (release func()) {
	if !w.enter() {
		_ = c.Close()
		return func() {}
	}
	stop := context.AfterFunc(w.ctx, func() {
		defer w.leave()
		_ = c.Close()
	})
	return func() {
		if stop() {
			w.leave()
		}
	}
}

// end cancels everything, and waits for it.
func (w *work) end() {
	w.mu.Lock()
	w.cancel()
	w.mu.Unlock()
	w.busy.Wait()
}
