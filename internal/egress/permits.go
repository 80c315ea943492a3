package egress

import (
	"context"
	"errors"
	"sync"
)

var errListChanged = errors.New("the allow list has changed")

// permits is the allow list as it stands, and what has to hear of a change to it.
type permits struct {
	mu sync.Mutex
	// entries is replaced, never changed.
	entries allowList
	watches map[*watch]bool
}

type watch struct {
	holds  func(allowList) bool
	cancel context.CancelCauseFunc
}

func (p *permits) list() allowList {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.entries
}

func (p *permits) set(entries allowList) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = entries
	for w := range p.watches {
		if !w.holds(entries) {
			w.cancel(errListChanged)
		}
	}
}

// while returns a context that lasts as long as something holds for the list.
func (p *permits) while(parent context.Context, holds func(allowList) bool) (ctx context.Context, done func()) {
	w := &watch{holds: holds}
	ctx, w.cancel = context.WithCancelCause(parent)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !holds(p.entries) {
		w.cancel(errListChanged)
	}
	if p.watches == nil {
		p.watches = map[*watch]bool{}
	}
	p.watches[w] = true
	return ctx, func() {
		w.cancel(nil)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watches, w)
	}
}
