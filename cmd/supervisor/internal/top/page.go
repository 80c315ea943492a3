package top

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// maxPage bounds what is kept of each of a command's streams.
const maxPage = 2 << 20

// purpose is what a page is for.
type purpose int

const (
	diffing purpose = iota
	// previewing shows what an undo would change, and asks whether to go on.
	previewing
	undoing
)

// page shows what one of the supervisor's own commands printed about a unit.
// It opens before the command ends, so that no key is taken for the answer to something else.
type page struct {
	unit    state.Unit
	purpose purpose
	cancel  context.CancelFunc
	// result is nil until the command has ended.
	result *printed
	// lines are the result's, wrapped to the screen, and first is the first in view.
	lines []line
	first int
}

// printed is the outcome of a page's command.
type printed struct {
	page   *page
	output string
	failed bool
}

func (p *page) args() []string {
	switch p.purpose {
	case diffing:
		return []string{"diff", p.unit.ID, "--color", "always"}
	case previewing:
		return []string{"undo", p.unit.ID, "--dry-run"}
	case undoing:
	}
	return []string{"undo", p.unit.ID}
}

func (m *model) open(unit state.Unit, purpose purpose) tea.Cmd {
	ctx, cancel := context.WithCancel(m.ctx)
	p := &page{unit: unit, purpose: purpose, cancel: cancel}
	m.page = p
	return func() tea.Msg {
		defer cancel()
		return p.run(ctx)
	}
}

func (p *page) run(ctx context.Context) printed {
	var stdout, stderr capped
	cmd := exec.CommandContext(ctx, "/proc/self/exe", p.args()...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err := cmd.Run()
	// Warnings and conflicts come first, where a long listing cannot hide them.
	output := stderr.String() + stdout.String()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || output == "") {
		output = err.Error() + "\n" + output
	}
	if stdout.cut || stderr.cut {
		output += fmt.Sprintf("\nThe rest is left out; \"supervisor %s\" prints all.", strings.Join(p.args(), " "))
	}
	return printed{p, output, err != nil}
}

// capped keeps the start of what is written to it.
type capped struct {
	kept bytes.Buffer
	cut  bool
}

func (c *capped) Write(p []byte) (int, error) {
	room := maxPage - c.kept.Len()
	c.kept.Write(p[:min(len(p), room)])
	c.cut = c.cut || len(p) > room
	return len(p), nil
}

func (c *capped) String() string { return c.kept.String() }

// wrap lays the result out. No line is cut short, since its end may be what matters.
func (p *page) wrap(width int) {
	if p.result == nil {
		return
	}
	p.lines = nil
	for words := range strings.Lines(p.result.output) {
		l := styled(strings.TrimSuffix(words, "\n"))
		safe := text.Line(strings.ReplaceAll(l.words, "\t", "    "))
		for piece := range strings.SplitSeq(ansi.Hardwrap(safe, width, true), "\n") {
			p.lines = append(p.lines, line{l.style, piece})
		}
	}
	if len(p.lines) == 0 {
		p.lines = []line{{faint, "No changes."}}
	}
}

// styled takes the colour off a line of a diff. Any other escape sequence stays text.
func styled(words string) line {
	for _, style := range []string{bold, red, green, cyan} {
		if rest, ok := strings.CutPrefix(words, "\x1b["+style+"m"); ok {
			return line{style, strings.TrimSuffix(rest, "\x1b[0m")}
		}
	}
	return line{plain, words}
}

// asks says whether the page awaits a yes to an undo.
func (p *page) asks() bool { return p.purpose == previewing && p.result != nil && !p.result.failed }

// busy says that an undo is under way, whose outcome the user must see.
func (p *page) busy() bool { return p.purpose == undoing && p.result == nil }

// pageHeight leaves room for a title, a message and the keys.
func (m *model) pageHeight() int { return max(m.height-3, 1) }

func (m *model) pressOnPage(key string) tea.Cmd {
	p, height := m.page, m.pageHeight()
	switch key {
	case "ctrl+c":
		return tea.Quit
	case "up", "k":
		p.first--
	case "down", "j":
		p.first++
	case "pgup", "b":
		p.first -= height
	case "pgdown", "space":
		p.first += height
	case "home", "g":
		p.first = 0
	case "end", "G":
		p.first = len(p.lines)
	case "y":
		if p.asks() {
			return m.open(p.unit, undoing)
		}
	case "q", "n", "esc":
		if !p.busy() {
			p.cancel()
			m.page = nil
		}
	}
	p.scrollWithin(height)
	return nil
}

func (p *page) scrollWithin(height int) { p.first = max(min(p.first, len(p.lines)-height), 0) }

func (p *page) view(height int) (body []line, keys string) {
	title := line{reversed, "supervisor " + strings.Join(p.args(), " ")}
	if p.purpose == diffing {
		title.words = "supervisor diff " + p.unit.ID
	}
	title.words = p.unit.Name + ": " + title.words
	if p.result == nil {
		return []line{title, {faint, "working…"}}, only(!p.busy(), "q back")
	}
	p.scrollWithin(height)
	last := min(p.first+height, len(p.lines))
	keys = "↑↓ space b scroll  q back" + only(len(p.lines) > height, fmt.Sprintf("  (%d to %d of %d)", p.first+1, last, len(p.lines)))
	if p.asks() {
		keys = "y undo all this  " + keys
	}
	return append([]line{title}, p.lines[p.first:last]...), keys
}
