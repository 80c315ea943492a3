// Package spend counts the tokens that a unit's requests to models cost, from the replies as
// they pass, and holds the unit to a limit. What a reply does not count is estimated.
package spend

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// ErrLimit is for the agent to show. Agents retry, or shorten their context, on words such as "rate limit",
// "too many tokens" and "spend cap", and opencode on any "500" or "429", so it has none of those, and no number.
var ErrLimit = errors.New("this unit has used up its budget (limits.tokens), so no further request reaches a model")

const (
	maxName      = 100
	unknownModel = "(unknown)"
)

// Meter is one unit's. It is safe for concurrent use. The zero value counts, and has no limit.
type Meter struct {
	mu    sync.Mutex
	usage audit.Usage
	// reserved is what the requests under way may yet cost, and largest the most that a reply has reported.
	reserved, largest uint64
	// changed is nil if nobody waits.
	changed chan struct{}
}

// SetLimit must come before the first request. What the run's setup has spent counts toward the limit.
func (m *Meter) SetLimit(limit, setup uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usage.Limit, m.usage.Setup = limit, setup
}

// Limited says whether there is a limit.
func (m *Meter) Limited() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usage.Limit > 0
}

// Usage is nil until a request has been counted or refused. The channel is closed when it may have changed.
func (m *Meter) Usage() (*audit.Usage, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.usage.Requests+m.usage.Refused == 0 {
		return nil, m.nextChange()
	}
	usage := m.usage
	usage.Models = slices.SortedFunc(slices.Values(usage.Models), func(a, b audit.ModelUsage) int { return cmp.Compare(a.Model, b.Model) })
	return &usage, m.nextChange()
}

// nextChange and announce need mu.
func (m *Meter) nextChange() <-chan struct{} {
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	return m.changed
}

func (m *Meter) announce() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// Admit returns a call, which must be ended, or ErrLimit. While the requests under way may use
// up the rest of the limit it waits for them, so that many at once get no further than one by one.
func (m *Meter) Admit(ctx context.Context, r Request) (*Call, error) {
	for {
		call, retry, err := m.try(r)
		if retry == nil {
			return call, err
		}
		select {
		case <-retry:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (m *Meter) try(r Request) (call *Call, retry <-chan struct{}, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch limit, spent := m.usage.Limit, m.usage.Setup+m.usage.Total; {
	case limit == 0:
	case spent >= limit:
		m.usage.Refused++
		m.announce()
		return nil, nil, ErrLimit
	case spent+m.reserved >= limit:
		return nil, m.nextChange(), nil
	}
	if r.continues {
		r.input += m.largest
	}
	// A server's own tools, such as a search, add input that the request does not show.
	call = newCall(m, r, max(r.input+r.output, m.largest, usualOutput))
	m.reserved += call.reserved
	return call, nil, nil
}

func (m *Meter) settle(c *Call, cost []audit.ModelUsage, redact func(string) string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reserved -= c.reserved
	for _, part := range cost {
		name := text.Cut(redact(strings.ToValidUTF8(part.Model, "\uFFFD")), maxName)
		m.usage.Models = addTo(m.usage.Models, cmp.Or(name, unknownModel), part.Tokens)
		add(&m.usage.Tokens, part.Tokens)
		m.largest = max(m.largest, part.Total-part.Estimated)
	}
	m.announce()
}
