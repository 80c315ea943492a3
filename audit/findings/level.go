package findings

import (
	"fmt"
	"slices"

	"agent-supervisor/internal/text"
)

// Reaching names the worst of the findings at a level or above it, and counts the others. It is empty
// if there is none. Those that were reviewed do not count. The words hold a unit's text, and are safe to show.
func (u *Unit) Reaching(level Level) string {
	reached := slices.DeleteFunc(slices.Clone(u.Findings), func(f *Finding) bool { return f.Reviewed || level.Above(f.Level) })
	if len(reached) == 0 {
		return ""
	}
	const room = 200
	worst := fmt.Sprintf("%s: %s: %s", reached[0].Level, text.Cut(reached[0].Target, room), reached[0].Why)
	if len(reached) > 1 {
		worst += "; and " + text.Count(len(reached)-1, "more finding")
	}
	return text.Line(worst)
}
