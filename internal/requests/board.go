package requests

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
)

const (
	// Patience is how long a connection waits for an answer.
	Patience = 2 * time.Minute
	// MaxOpen bounds the requests that are listed. More push out the oldest on which nothing waits.
	MaxOpen = 32
	// retrying is how long a program goes on by itself after a connection has failed. pip takes 8 seconds.
	retrying = 10 * time.Second
)

type entry struct {
	control.Request
	refused chan struct{}
}

func (e *entry) want() audit.Want { return WantOf(e.Request) }

// refusal is the operator's no.
type refusal struct {
	// asked is false for a host that was taken away unasked.
	asked bool
	// known is from when the unit knows of it. It is zero until the unit has run into it.
	known time.Time
}

// Board lists the open requests. It is safe for concurrent use.
type Board struct {
	record func(audit.Event)

	mu   sync.Mutex
	open []*entry
	// refused grows only by the operator's hand.
	refused map[audit.Want]*refusal
}

// NewBoard returns an empty board, which passes each request and each answer to record.
func NewBoard(record func(audit.Event)) *Board {
	return &Board{record: record, refused: map[audit.Want]*refusal{}}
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

// Post lists a request, or counts it with the same one. The first reason stays, so that what
// the operator reads cannot change under their eyes. The unit must be told of a refusal.
func (b *Board) Post(w audit.Want, reason string) Fate {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, fate := b.post(w, reason)
	if fate == Refused {
		b.refused[w].known = time.Now()
	}
	return fate
}

func (b *Board) post(w audit.Want, reason string) (*entry, Fate) {
	if b.refused[w] != nil {
		return nil, Refused
	}
	now := time.Now().UTC()
	e, fate := b.place(w, now)
	if e != nil {
		e.Count, e.Reason = e.Count+1, cmp.Or(e.Reason, reason)
		b.record(audit.Event{Kind: audit.RequestMade, Time: now, Request: &audit.Request{Want: w, Reason: e.Reason}})
	}
	return e, fate
}

func (b *Board) index(w audit.Want) int {
	return slices.IndexFunc(b.open, func(e *entry) bool { return e.want() == w })
}

func (b *Board) place(w audit.Want, now time.Time) (*entry, Fate) {
	if i := b.index(w); i >= 0 {
		return b.open[i], Repeated
	}
	if len(b.open) == MaxOpen {
		i := slices.IndexFunc(b.open, func(e *entry) bool { return e.Waiting == 0 })
		if i < 0 {
			return nil, Crowded
		}
		b.open = slices.Delete(b.open, i, i+1)
	}
	e := &entry{For(w), make(chan struct{})}
	e.First = now
	b.open = append(b.open, e)
	return e, Listed
}

// Wait posts a request, and returns when it is refused, when Patience has
// passed, or when ctx is done. It calls listed first, if the request is new.
// A request that got no answer stays listed.
func (b *Board) Wait(ctx context.Context, w audit.Want, listed func()) {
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
func (b *Board) Settle(has func(audit.Want) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range slices.Clone(b.open) {
		if has(e.want()) {
			b.answer(e, audit.Allowed)
		}
	}
}

func (b *Board) answer(e *entry, answer audit.Answer) {
	b.open = slices.DeleteFunc(b.open, func(other *entry) bool { return other == e })
	b.record(audit.Event{Kind: audit.RequestAnswered, Actor: audit.ByHost, Request: &audit.Request{Want: e.want(), Answer: answer}})
}

// Refuse ends the waiting for something, and keeps it off the list from now on.
func (b *Board) Refuse(w audit.Want) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := b.index(w)
	b.refused[w] = &refusal{asked: i >= 0}
	if i >= 0 {
		close(b.open[i].refused)
		b.answer(b.open[i], audit.Refused)
	}
}

// Insists says whether the unit knew better than to make a connection that has just been blocked.
// The first one after a refusal is how it finds out, and its program may try that one again.
func (b *Board) Insists(blocked string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, insists := time.Now(), false
	for want, r := range b.refused {
		if r.asked && About(want, blocked) {
			r.known = cmp.Or(r.known, now.Add(retrying))
			insists = insists || !now.Before(r.known)
		}
	}
	return insists
}
