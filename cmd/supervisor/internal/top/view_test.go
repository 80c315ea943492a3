package top

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"agent-supervisor/internal/control"
)

func fifty(width, height int) (*model, []row) {
	rows := make([]row, 50)
	for i := range rows {
		r := &rows[i]
		r.ID, r.Name, r.Branch = fmt.Sprintf("261226-100000-aaaa%02d", i), fmt.Sprint("agent-", i), strings.Repeat("長い\x1b]0;x\a", 20)
		r.running, r.State, r.Started, r.Workspace = true, "running", time.Now(), strings.Repeat("/deep", 60)
	}
	rows[40].Requests = []control.Request{{Host: strings.Repeat("github.com.", 20) + "other.invalid", Reason: "\x1b[2J\n" + strings.Repeat("please ", 40)}}
	m := newModel(context.Background(), "", nil)
	m.width, m.height = width, height
	m.Update(surveyed{rows: rows})
	return m, rows
}

func press(m *model, key rune) tea.Cmd {
	_, cmd := m.Update(tea.KeyPressMsg{Code: key})
	return cmd
}

func TestEveryViewFitsAndTextStaysText(t *testing.T) {
	for _, size := range [][2]int{{80, 24}, {200, 60}, {20, 5}} {
		m, _ := fifty(size[0], size[1])
		for _, key := range []rune{tea.KeyEnd, tea.KeyTab, 'a', 'n'} {
			press(m, key)
			content := m.View().Content
			lines := strings.Split(content, "\n")
			if len(lines) != size[1] || strings.Contains(content, "\x1b[2J") || strings.Contains(content, "\a") {
				t.Errorf("%v: %q", size, content)
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > size[0] {
					t.Errorf("%v: %q is too wide", size, line)
				}
			}
		}
		if content := m.View().Content; size[0] >= 80 && (!strings.Contains(content, "FINDINGS") || !strings.Contains(content, "asks 1")) {
			t.Errorf("%v: a column or the selection is out of view:\n%s", size, content)
		}
	}
}

func TestAQuestionShowsTheWholeRequestAndDoesNotChange(t *testing.T) {
	m, rows := fifty(80, 24)
	host := rows[40].Requests[0].Host
	press(m, tea.KeyTab)
	press(m, 'a')
	rows[40].Requests[0] = control.Request{Host: "swapped.invalid"}
	m.Update(surveyed{rows: rows})
	if shown := strings.ReplaceAll(ansi.Strip(m.View().Content), "\n", ""); !strings.Contains(shown, host) || m.question.request.Host != host {
		t.Errorf("the question is:\n%s", shown)
	}
}

func TestKeysRightAfterAnAttachAreIgnored(t *testing.T) {
	m, _ := fifty(80, 24)
	press(m, tea.KeyTab)
	m.Update(returned{})
	m.ignoreKeysUntil = m.ignoreKeysUntil.Add(time.Hour)
	press(m, 'a')
	if press(m, 'y') != nil {
		t.Error("they allowed a request")
	}
	m.ignoreKeysUntil = time.Time{}
	press(m, 'a')
	if press(m, 'y') == nil {
		t.Error("later ones did not")
	}
}

func TestOnlyANewRequestRings(t *testing.T) {
	m, rows := fifty(80, 24)
	if m.ring(rows) != nil {
		t.Error("a request from before the view was opened rang")
	}
	rows[3].Requests = []control.Request{{Sign: true, First: time.Now().Add(time.Second)}}
	if cmd := m.ring(rows); cmd == nil || cmd() != (tea.RawMsg{Msg: "\a"}) {
		t.Error("a new request did not ring")
	}
	if m.ring(rows) != nil {
		t.Error("it rang twice")
	}
}
