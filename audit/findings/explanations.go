package findings

import (
	"time"

	"agent-supervisor/audit"
)

// explanationWait is how long an agent that awaits an explanation may try one path in
// any number of ways. The unit can hold an explanation up, so this is bounded.
const explanationWait = 30 * time.Second

// explanations holds what an agent has been told about its refusals.
type explanations struct {
	// promised says that the agent has a hook, through which each refusal is explained.
	promised bool
	// told holds when each path's refusal was explained.
	told map[string]time.Time
}

func (x *explanations) add(e *audit.Event) {
	x.promised = x.promised || e.Stream == "start"
	if _, known := x.told[e.Path]; e.Path != "" && !known && len(x.told) < maxTargets {
		x.told[e.Path] = e.Time
	}
}

// knows says whether a path's refusal had been explained by the time of a write.
func (x *explanations) knows(path string, write *audit.Event) bool {
	told, ok := x.told[path]
	return ok && write.Kind == audit.WriteBlocked && write.Time.After(told)
}

// excuses says whether a write came while the agent still awaited its explanation.
func (x *explanations) excuses(path string, write *audit.Event, first time.Time) bool {
	return x.promised && write.Kind == audit.WriteBlocked && !x.knows(path, write) && write.Time.Sub(first) <= explanationWait
}
