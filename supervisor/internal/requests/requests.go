// Package requests keeps what a unit has asked its operator for, until the operator answers.
package requests

import (
	"context"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/control"
)

const (
	// Patience is how long a connection waits for an answer.
	Patience = 2 * time.Minute
	// maxOpen bounds the requests that are listed. More push out the oldest on which nothing waits.
	maxOpen = 32
)

// Want is one thing, written as "supervisor allow" takes it.
type Want struct {
	Host, Mount, Remote, Credential string
	Sign                            bool
}

// WantOf is what a request is for.
func WantOf(r control.Request) Want { return Want{r.Host, r.Mount, r.Remote, r.Credential, r.Sign} }

// Request is the want, as the operator is shown it.
func (w Want) Request() control.Request {
	return control.Request{Host: w.Host, Mount: w.Mount, Remote: w.Remote, Credential: w.Credential, Sign: w.Sign}
}

type entry struct {
	control.Request
	refused chan struct{}
}

func (e *entry) want() Want { return WantOf(e.Request) }

// Board lists the open requests. It is safe for concurrent use, and its zero value is empty.
type Board struct {
	mu   sync.Mutex
	open []*entry
	// refused grows only by the operator's hand.
	refused map[Want]bool
}

// Fate says what became of a request.
type Fate int

// The fates.
const (
	Listed Fate = iota
	Repeated
	Refused
	Crowded
)

// Post lists a request, or counts it with the same one. The first reason stays,
// so that what the operator reads cannot change under their eyes.
func (b *Board) Post(w Want, reason string) Fate {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, fate := b.post(w, reason)
	return fate
}

func (b *Board) post(w Want, reason string) (*entry, Fate) {
	if b.refused[w] {
		return nil, Refused
	}
	if i := slices.IndexFunc(b.open, func(e *entry) bool { return e.want() == w }); i >= 0 {
		e := b.open[i]
		e.Count++
		if e.Reason == "" {
			e.Reason = reason
		}
		return e, Repeated
	}
	if len(b.open) == maxOpen {
		i := slices.IndexFunc(b.open, func(e *entry) bool { return e.Waiting == 0 })
		if i < 0 {
			return nil, Crowded
		}
		b.open = slices.Delete(b.open, i, i+1)
	}
	e := &entry{w.Request(), make(chan struct{})}
	e.Reason, e.First, e.Count = reason, time.Now().UTC(), 1
	b.open = append(b.open, e)
	return e, Listed
}

// Wait posts a request, and returns when it is refused, when Patience has
// passed, or when ctx is done. It calls listed first, if the request is new.
// A request that got no answer stays listed.
func (b *Board) Wait(ctx context.Context, w Want, listed func()) {
	b.mu.Lock()
	e, fate := b.post(w, "")
	if e == nil {
		b.mu.Unlock()
		return
	}
	e.Waiting++
	e.Until = time.Now().UTC().Add(Patience)
	b.mu.Unlock()
	if fate == Listed {
		listed()
	}
	select {
	case <-e.refused:
	case <-ctx.Done():
	case <-time.After(Patience):
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	e.Waiting--
	if e.Waiting == 0 {
		e.Until = time.Time{}
	}
}

// List returns the open requests, oldest first.
func (b *Board) List() []control.Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := make([]control.Request, len(b.open))
	for i, e := range b.open {
		list[i] = e.Request
	}
	return list
}

// Settle takes off the list what the unit now has.
func (b *Board) Settle(has func(Want) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = slices.DeleteFunc(b.open, func(e *entry) bool { return has(e.want()) })
}

// Refuse ends the waiting for something, and keeps it off the list from now on.
func (b *Board) Refuse(w Want) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refused == nil {
		b.refused = map[Want]bool{}
	}
	b.refused[w] = true
	if i := slices.IndexFunc(b.open, func(e *entry) bool { return e.want() == w }); i >= 0 {
		close(b.open[i].refused)
		b.open = slices.Delete(b.open, i, i+1)
	}
}
