package supervisor

import (
	"fmt"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// maxLeavings bounds the lines that are said of what a unit left.
const maxLeavings = 10

// leavings are the events about what a unit left for the user's tools: taken back, or still there.
type leavings struct {
	mu    sync.Mutex
	lines []string
	// unsafe counts those that fail the run, and unsaid those that have no line.
	unsafe, unsaid uint64
}

func (l *leavings) note(e audit.Event) {
	if e.Kind != audit.PathLeft && (e.Kind != audit.PathReverted || e.Rule == "") {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Kind == audit.PathLeft && e.Severity == audit.Critical {
		l.unsafe++
	}
	if len(l.lines) == maxLeavings {
		l.unsaid++
		return
	}
	l.lines = append(l.lines, text.Line(e.Path+": "+e.Detail))
}

// checkLeavings comes after the checks that find them.
func (u *Unit) checkLeavings(v *verdict) {
	l := &u.record.leavings
	l.mu.Lock()
	defer l.mu.Unlock()
	v.lines = append(v.lines, l.lines...)
	if l.unsaid > 0 {
		v.lines = append(v.lines, fmt.Sprintf("and %d more; see \"supervisor audit %s --events\"", l.unsaid, u.site.Unit.ID))
	}
	v.add("safe-to-work-in", leftUnsafe, fact(l.unsafe, "path", "to look at"))
}
