package top

import (
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
)

func TestADiffScrollsAndStaysText(t *testing.T) {
	m, _ := fifty(40, 10)
	m.ctx = t.Context()
	press(m, 'd')
	long := "\x1b[32m+" + strings.Repeat("\t", 30) + "hidden\x1b[2J\a\x1b[0m\n"
	m.Update(printed{page: m.page, output: "first\n" + strings.Repeat(" context\n", 100) + long})
	if content := m.View().Content; !strings.Contains(content, "first") || strings.Contains(content, "hidden") {
		t.Errorf("at the start: %q", content)
	}
	press(m, tea.KeyEnd)
	content := m.View().Content
	if !strings.Contains(ansi.Strip(content), "hidden") || !strings.Contains(content, "\x1b[32m+") ||
		strings.Contains(content, "\x1b[2J") || strings.ContainsAny(content, "\a\t") || strings.Count(content, "\n") != 9 {
		t.Errorf("at the end: %q", content)
	}
	if press(m, 'y') != nil {
		t.Error("a diff took a yes")
	}
}

func TestAnUndoNeedsAYesToWhatWasShown(t *testing.T) {
	m, rows := fifty(80, 24)
	m.ctx = t.Context()
	press(m, 'u')
	abandoned := m.page
	if press(m, 'y') != nil {
		t.Error("a yes was taken before anything was shown")
	}
	press(m, 'q')
	press(m, tea.KeyDown)
	press(m, 'u')
	m.Update(printed{page: abandoned, output: "another unit's"})
	if press(m, 'y') != nil {
		t.Error("a yes was taken after another unit's preview")
	}
	m.Update(printed{page: m.page, output: "conflict", failed: true})
	if press(m, 'y') != nil {
		t.Error("a yes was taken in spite of conflicts")
	}
	m.Update(printed{page: m.page, output: "notes"})
	m.Update(surveyed{rows: rows[2:]})
	if press(m, 'y') == nil || strings.Join(m.page.args(), " ") != "undo "+rows[1].ID {
		t.Errorf("a yes runs %q", m.page.args())
	}
	press(m, 'q')
	if m.page == nil {
		t.Error("the page closed before the undo's outcome was shown")
	}
}
