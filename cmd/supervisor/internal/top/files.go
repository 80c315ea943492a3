package top

import (
	"time"

	tea "charm.land/bubbletea/v2"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/supervisor/internal/glance"
)

// counted is the changed files of a unit that has no exit record to name them.
type counted struct {
	unit    string
	changes *audit.Changes
	// active is when the unit had last done something, and at when the count ended.
	active, at time.Time
}

// countSelected takes time for each changed file, so it looks at one unit, and seldom.
func (m *model) countSelected() tea.Cmd {
	at := m.selected()
	if at < 0 || m.counting || m.rows[at].Exit != nil {
		return nil
	}
	r := m.rows[at]
	if before, ok := m.counts[r.ID]; ok && (before.active.Equal(r.LastActive) || time.Since(before.at) < rechecking) {
		return nil
	}
	m.counting = true
	return func() tea.Msg {
		changes, _ := glance.ChangesSoFar(m.ctx, r.Unit)
		return counted{r.ID, changes, r.LastActive, time.Now()}
	}
}

func (m *model) fillInCounts() {
	for i := range m.rows {
		if r := &m.rows[i]; r.Exit == nil {
			r.work.Changes = m.counts[r.ID].changes
		}
	}
}
