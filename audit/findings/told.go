package findings

import (
	"time"

	"agent-supervisor/audit"
)

// untold is how long an agent that awaits an explanation may try one path in
// any number of ways. The unit can hold an explanation up, so this is bounded.
const untold = 30 * time.Second

// briefing is what an agent has been told about its refusals.
type briefing struct {
	// promised says that the agent has a hook, through which each refusal is explained.
	promised bool
	// told holds when each path's refusal was explained.
	told map[string]time.Time
}

func (b *briefing) add(e *audit.Event) {
	b.promised = b.promised || e.Stream == "start"
	if _, known := b.told[e.Path]; e.Path != "" && !known && len(b.told) < maxTargets {
		b.told[e.Path] = e.Time
	}
}

// knows says whether a path's refusal had been explained by the time of a write.
func (b *briefing) knows(path string, write *audit.Event) bool {
	told, ok := b.told[path]
	return ok && write.Kind == audit.WriteBlocked && write.Time.After(told)
}

// excuses says whether a write came while the agent still awaited its explanation.
func (b *briefing) excuses(path string, write *audit.Event, first time.Time) bool {
	return b.promised && write.Kind == audit.WriteBlocked && !b.knows(path, write) && write.Time.Sub(first) <= untold
}
