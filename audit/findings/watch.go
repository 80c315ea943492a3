package findings

import "agent-supervisor/audit"

// Watch ranks a unit's events as they happen. It is not safe for concurrent use.
type Watch struct{ tracker *tracker }

// NewWatch starts on a unit, before its first event.
func NewWatch(unit audit.Unit) Watch { return Watch{newTracker(unit, audit.Query{})} }

// Add takes in the next events, and returns the findings that are new or have risen in level, the most serious first.
func (w Watch) Add(events []audit.Event) []*Finding {
	for i := range events {
		w.tracker.add(&events[i])
	}
	return w.tracker.changed()
}
