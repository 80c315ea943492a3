package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/cmd/supervisor/internal/glance"
	"agent-supervisor/cmd/supervisor/internal/viewer"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/text"
)

// The styles, as the parameters of their escape sequence.
const (
	plain    = ""
	bold     = "1"
	faint    = "2"
	reversed = "7"
	red      = "31"
	green    = "32"
	yellow   = "33"
	cyan     = "36"
)

const (
	// The lines around the table: a title and a header above it; a rule, the details, a message and the keys below.
	detailHeight = 8
	frameHeight  = 2 + 1 + detailHeight + 2
	wide         = 120
)

// line is a line of the screen. Its words are made safe when it is drawn.
type line struct{ style, words string }

func (m *model) View() tea.View {
	var body []line
	keys := only(m.width >= wide, "↑↓ select  ") + "enter attach  d diff  u undo  tab request  a allow  r refuse  s stop  q quit"
	switch {
	case m.page != nil:
		body, keys = m.page.view(m.pageHeight())
	case m.question != nil:
		body, keys = m.ask()
	case len(m.rows) > 0:
		body = slices.Concat([]line{m.title()}, m.table(), m.details())
	case m.surveyed:
		body = []line{m.title(), {}, {plain, "Start one with: supervisor run --detach --tty WORKLOAD"}}
	}
	foot := append(m.wrap(yellow, m.message), line{faint, keys})
	lines := make([]line, max(m.height-len(foot), 0))
	copy(lines, body)
	var drawn []string
	for _, l := range append(lines, foot...) {
		words := ansi.Truncate(text.Line(l.words), m.width, "…")
		if l.style != plain {
			words = "\x1b[" + l.style + "m" + words + ansi.ResetStyle
		}
		drawn = append(drawn, words)
	}
	view := tea.NewView(strings.Join(drawn, "\n"))
	view.AltScreen = true
	return view
}

func (m *model) wrap(style, words string) (lines []line) {
	for piece := range strings.SplitSeq(ansi.Wrap(text.Line(words), m.width, ""), "\n") {
		lines = append(lines, line{style, piece})
	}
	return lines
}

// ask shows what is wanted whole and first: a name that is cut short can pass for another.
func (m *model) ask() (body []line, keys string) {
	q := m.question
	who := fmt.Sprintf("%s (%s)", q.unit.Name, q.unit.ID)
	if q.request == nil {
		return m.wrap(bold, "Stop "+who+"?"), "y stop it  any other key: back"
	}
	body = slices.Concat(m.wrap(plain, "Allow this for "+who+"?"), []line{{}}, m.wrap(bold, q.request.Wants()), []line{{}})
	if q.request.Reason != "" {
		body = append(body, m.wrap(plain, "The unit says: "+q.request.Reason)...)
	}
	if q.ended {
		return body, "w write it to the workload file, for the next run  any other key: back"
	}
	return body, "y allow  w allow, and write it to the workload file  any other key: back"
}

func (m *model) title() line {
	var running, requests, found int
	for _, r := range m.rows {
		requests, found = requests+len(r.Requests), found+len(r.findings)
		if r.running {
			running++
		}
	}
	return line{bold, fmt.Sprintf("%s running, %s, %s", text.Count(running, "unit"), text.Count(requests, "request"), text.Count(found, "new finding"))}
}

type column struct {
	title string
	cell  func(row) string
	// A number is set to the right, and is never cut. Some columns are only for a wide screen.
	number, extra bool
}

func columns() []column {
	return []column{
		{title: "UNIT", extra: true, cell: func(r row) string { return r.ID }},
		{title: "NAME", cell: func(r row) string { return r.Name }},
		{title: "BRANCH", cell: func(r row) string { return r.Branch }},
		{title: "STATE", cell: row.state},
		{title: "AGE", number: true, cell: func(r row) string { return since(r.Started) }},
		{title: "OUTPUT", number: true, cell: func(r row) string { return since(r.LastOutput) }},
		{title: "CPU", number: true, cell: func(r row) string { return only(r.cpuKnown, fmt.Sprintf("%.0f%%", r.cpu)) }},
		{title: "MEM", number: true, cell: func(r row) string { return only(r.PID > 0, size(r.memory)) }},
		{title: "FILES", number: true, cell: row.files},
		{title: "TOKENS", number: true, cell: func(r row) string { return audittext.Total(r.Usage) }},
		{title: "REFUSED", number: true, cell: func(r row) string { return only(r.Refused > 0, fmt.Sprint(r.Refused)) }},
		{title: "FINDINGS", cell: row.worst},
		{title: "WORKSPACE", extra: true, cell: func(r row) string { return r.Workspace }},
	}
}

func (r row) state() string {
	asked := only(len(r.Requests) > 0, fmt.Sprint(", asked ", len(r.Requests)))
	switch {
	case len(r.Requests) > 0 && r.running:
		return fmt.Sprint("asks ", len(r.Requests))
	case r.Exit != nil:
		return fmt.Sprint("exit ", r.Status, asked)
	}
	return r.State + asked
}

func (r row) files() string {
	if r.work.Changes == nil {
		return ""
	}
	return fmt.Sprint(r.work.Changes.Total())
}

func (r row) worst() string {
	if len(r.findings) == 0 {
		return only(r.trouble != nil, "?")
	}
	return fmt.Sprint(len(r.findings), " ", r.findings[0].Level)
}

func (r row) style() string {
	switch {
	case len(r.findings) > 0 && r.findings[0].Level.Above(findings.Stumble):
		return red
	case len(r.Requests) > 0:
		return yellow
	case !r.running:
		return faint
	}
	return plain
}

func (m *model) tableHeight() int { return max(m.height-frameHeight, 1) }

func (m *model) table() []line {
	at, height := m.selected(), m.tableHeight()
	m.first = max(min(m.first, at, len(m.rows)-height), at-height+1, 0)
	shown := slices.DeleteFunc(columns(), func(c column) bool { return c.extra && m.width < wide })
	cells := make([][]string, len(m.rows)+1)
	for _, c := range shown {
		cells[0] = append(cells[0], c.title)
		for i, r := range m.rows {
			cells[i+1] = append(cells[i+1], text.Line(cmp.Or(c.cell(r), "-")))
		}
	}
	gap := "  "
	if m.width < wide {
		gap = " "
	}
	widths := fit(shown, cells, m.width-len("> ")-len(gap)*(len(shown)-1))
	join := func(cells []string) string {
		for i, cell := range cells {
			cell = ansi.Truncate(cell, widths[i], "…")
			padding := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell))
			cells[i] = cell + padding
			if shown[i].number {
				cells[i] = padding + cell
			}
		}
		return strings.Join(cells, gap)
	}
	lines := []line{{bold, "  " + join(cells[0])}}
	last := min(m.first+height, len(m.rows))
	for i := m.first; i < last; i++ {
		if i == at {
			lines = append(lines, line{reversed, "> " + join(cells[i+1])})
		} else {
			lines = append(lines, line{m.rows[i].style(), "  " + join(cells[i+1])})
		}
	}
	rule := "──" + only(len(m.rows) > height, fmt.Sprintf(" %d to %d of %d ", m.first+1, last, len(m.rows)))
	return append(lines, line{faint, rule + strings.Repeat("─", max(m.width-ansi.StringWidth(rule), 0))})
}

// fit gives each column the width of its longest cell, and takes what is too much from the widest.
func fit(shown []column, cells [][]string, room int) []int {
	widths := make([]int, len(shown))
	for i := range shown {
		for _, row := range cells {
			widths[i] = max(widths[i], min(ansi.StringWidth(row[i]), wide))
		}
		room -= widths[i]
	}
	for ; room < 0; room++ {
		widest := -1
		for i, c := range shown {
			if !c.number && widths[i] > len(c.title) && (widest < 0 || widths[i] >= widths[widest]) {
				widest = i
			}
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}
	return widths
}

// details are about the selected unit: what it asks for, and then what it did.
func (m *model) details() []line {
	r := m.rows[m.selected()]
	lines := []line{{plain, r.ID + "  " + r.Workspace}}
	if r.trouble != nil {
		lines = append(lines, line{red, r.trouble.Error()})
	}
	at := m.request(r)
	for i := max(at-(detailHeight-len(lines)-1), 0); i < len(r.Requests); i++ {
		q := r.Requests[i]
		words := cmp.Or(only(i == at, "> "), "  ") + "asks for " + q.Wants() + only(q.Count > 1, fmt.Sprintf(", %d times", q.Count)) +
			only(q.Waiting > 0, ", waits "+q.Waits(time.Now())) + only(q.Reason != "", ", and says: "+q.Reason)
		lines = append(lines, line{yellow, words})
	}
	work := m.workLines(r)
	if i := slices.IndexFunc(r.findings, func(f *findings.Finding) bool { return f.Remedy != "" }); i >= 0 {
		work = slices.Insert(work, 0, line{red, "  remedy: u, or " + r.findings[i].Remedy})
	}
	room := max(detailHeight-len(lines)-len(work), 1)
	for _, f := range r.findings[:min(len(r.findings), room)] {
		lines = append(lines, findingLine(f, r.Workspace))
	}
	lines = append(lines, work...)
	if r.Terminal {
		lines = append(lines, line{faint, "  after attaching, " + viewer.DetachKeys + " comes back here"})
	}
	return lines[:min(len(lines), detailHeight)]
}

func findingLine(f *findings.Finding, workspace string) line {
	if f.Kind == audit.WorkDestroyed {
		words := fmt.Sprintf("  %s: destroyed %s", f.Level, f.Detail)
		if p := f.Attempts[0].Process; p != nil {
			words += " with " + audittext.CommandLine(p)
		}
		return line{red, words + only(f.Count > 1, ", and more")}
	}
	words := fmt.Sprintf("  %s: %s %s", f.Level, f.Kind, strings.TrimPrefix(f.Target, workspace+"/"))
	return line{plain, words + only(f.Detail != "", ": "+f.Detail)}
}

func (m *model) workLines(r row) (lines []line) {
	const indent = len("  commits  ")
	if heading := r.work.Heading(); heading != "" {
		lines = append(lines, line{plain, "  " + heading})
	}
	for _, l := range r.work.Brief(m.width - indent) {
		lines = append(lines, line{only(l.Label == glance.MayRun, yellow), fmt.Sprintf("  %-7s  %s", l.Label, l.Words)})
	}
	return lines
}

func since(t time.Time) string { return only(!t.IsZero(), text.Age(time.Since(t))) }

func size(bytes uint64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.1fG", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.0fM", float64(bytes)/(1<<20))
}

func only(when bool, words string) string {
	if when {
		return words
	}
	return ""
}
