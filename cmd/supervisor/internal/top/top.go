// Package top is a live view of all units, from which the operator can attach to them, answer them, stop them and undo them.
package top

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	tea "charm.land/bubbletea/v2"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/supervisor/internal/answer"
	"agent-supervisor/cmd/supervisor/internal/viewer"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/terminal"
)

const (
	interval  = time.Second
	stopGrace = 5 * time.Second
	// keyDelay follows an attach, since a unit can make a terminal send late replies that look like keys.
	keyDelay = 500 * time.Millisecond
)

// Run shows the view until the user quits.
func Run(ctx context.Context, dir state.Dir) error {
	if !terminal.Find(os.Stdin, os.Stdout, os.Stderr).Streams[0] {
		return errors.New("stdin and stdout must be a terminal; \"supervisor ps\" and \"supervisor requests\" print the same anywhere")
	}
	key, err := audit.Store(dir).Key()
	if err != nil {
		return err
	}
	// A hang-up during an attach must end the view as well.
	ctx, cancel := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer cancel()
	_, err = tea.NewProgram(newModel(ctx, dir, key), tea.WithContext(ctx), tea.WithFPS(20)).Run()
	return err
}

type model struct {
	ctx           context.Context //nolint:containedctx // Bubble Tea passes none to its commands
	surveyor      *surveyor
	width, height int

	bell     *terminal.Bell
	rows     []row
	surveyed bool
	counts   map[string]counted
	counting bool
	// heard has the time of each unit's latest request.
	heard map[string]time.Time
	// unit and wants name the selection, so that it stays put when rows come and go.
	unit, wants string
	// first is the first row in view.
	first           int
	question        *question
	page            *page
	message         string
	ignoreKeysUntil time.Time
}

func newModel(ctx context.Context, dir state.Dir, key audit.PublicKey) *model {
	return &model{
		ctx: ctx, bell: terminal.NewBell(), heard: map[string]time.Time{}, counts: map[string]counted{},
		surveyor: &surveyor{dir: dir, key: key, began: time.Now(), known: map[string]*reading{}},
	}
}

// question holds a copy of what it asks about, so the answer is to exactly what was shown.
type question struct {
	unit state.Unit
	// request is nil if the question is whether to stop the unit.
	request *control.Request
	ended   bool
}

type (
	surveyed struct {
		rows []row
		err  error
	}
	// told is the outcome of a key, in words.
	told     string
	returned struct{ err error }
)

func (m *model) Init() tea.Cmd { return func() tea.Msg { return m.survey(time.Now()) } }

func (m *model) survey(time.Time) tea.Msg {
	rows, err := m.surveyor.survey(m.ctx)
	return surveyed{rows, err}
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
		if m.page != nil {
			m.page.wrap(m.width)
		}
	case printed:
		msg.page.result = &msg
		msg.page.wrap(m.width)
	case surveyed:
		at, ring := m.selected(), m.ring(msg.rows)
		m.rows, m.surveyed = msg.rows, true
		m.fillInCounts()
		if m.selected() < 0 {
			m.choose(at)
		}
		if msg.err != nil {
			m.message = msg.err.Error()
		}
		return m, tea.Batch(tea.Tick(interval, m.survey), m.countSelected(), ring)
	case counted:
		m.counts[msg.unit], m.counting = msg, false
		m.fillInCounts()
	case told:
		m.message = string(msg)
	case returned:
		m.ignoreKeysUntil = time.Now().Add(keyDelay)
		if msg.err != nil {
			m.message = msg.err.Error()
		}
	case tea.KeyPressMsg:
		if time.Now().Before(m.ignoreKeysUntil) {
			break
		}
		m.message = ""
		if m.page != nil {
			return m, m.pressOnPage(msg.String())
		}
		if m.question != nil {
			return m, m.answer(msg.String())
		}
		return m, m.press(msg.String())
	}
	return m, nil
}

// ring sounds the bell if a unit has made a request since the last that was heard of.
func (m *model) ring(rows []row) (cmd tea.Cmd) {
	for _, r := range rows {
		for _, q := range r.Requests {
			if !q.First.After(cmp.Or(m.heard[r.ID], m.surveyor.began)) {
				continue
			}
			m.heard[r.ID] = q.First
			if cmd == nil {
				cmd = tea.Raw(string(m.bell.Ring()))
			}
		}
	}
	return cmd
}

// selected is the index of the selected row, or -1.
func (m *model) selected() int {
	return slices.IndexFunc(m.rows, func(r row) bool { return r.ID == m.unit })
}

// request is the index of a row's selected request. It is 0 if none was chosen.
func (m *model) request(r row) int {
	return max(slices.IndexFunc(r.Requests, func(q control.Request) bool { return q.Wants() == m.wants }), 0)
}

func (m *model) choose(i int) {
	if len(m.rows) > 0 {
		m.unit, m.wants = m.rows[min(max(i, 0), len(m.rows)-1)].ID, ""
	}
}

func (m *model) press(key string) tea.Cmd {
	at := m.selected()
	if key == "q" || key == "ctrl+c" {
		return tea.Quit
	} else if at < 0 {
		return nil
	}
	switch r := m.rows[at]; key {
	case "up", "k":
		m.choose(at - 1)
	case "down", "j":
		m.choose(at + 1)
	case "pgup":
		m.choose(at - m.tableHeight())
	case "pgdown":
		m.choose(at + m.tableHeight())
	case "home", "g":
		m.choose(0)
	case "end", "G":
		m.choose(len(m.rows))
	case "tab":
		m.nextRequest(at)
	case "enter":
		m.ignoreKeysUntil = time.Now().Add(keyDelay)
		return tea.Exec(attaching(func() error {
			_, err := viewer.Attach(m.ctx, r.Unit)
			return err
		}), func(err error) tea.Msg { return returned{err} })
	case "d":
		return m.open(r.Unit, diffing)
	case "u":
		return m.open(r.Unit, previewing)
	case "s":
		m.question = &question{unit: r.Unit}
	case "a", "r":
		if len(r.Requests) == 0 {
			m.message = r.Name + " has asked for nothing"
		} else if request := r.Requests[m.request(r)]; key == "a" {
			m.question = &question{r.Unit, &request, !r.running}
		} else {
			return m.apply(r.Unit, request.Answer(control.Refuse), "refused "+request.Wants())
		}
	}
	return nil
}

func (m *model) nextRequest(at int) {
	if r := m.rows[at]; m.request(r)+1 < len(r.Requests) {
		m.wants = r.Requests[m.request(r)+1].Wants()
		return
	}
	for step := range m.rows {
		if i := (at + 1 + step) % len(m.rows); len(m.rows[i].Requests) > 0 {
			m.choose(i)
			return
		}
	}
	m.message = "no unit is asking for anything"
}

// answer takes any key but those that it offers for a no.
func (m *model) answer(key string) tea.Cmd {
	q := m.question
	m.question = nil
	switch {
	case q.request != nil && (key == "y" && !q.ended || key == "w"):
		change := q.request.Answer(control.Allow)
		change.Save = key == "w"
		return m.apply(q.unit, change, "allowed "+q.request.Wants())
	case q.request == nil && key == "y":
		m.message = "stopping " + q.unit.Name
		return func() tea.Msg { return outcome(control.Stop(m.ctx, q.unit, stopGrace), "stopped "+q.unit.Name) }
	}
	return nil
}

func (m *model) apply(unit state.Unit, change control.Update, done string) tea.Cmd {
	return func() tea.Msg {
		notes, err := answer.Give(m.ctx, m.surveyor.dir, unit, change)
		return outcome(err, strings.Join(append([]string{done}, notes...), "; "))
	}
}

func outcome(err error, done string) told {
	if err != nil {
		return told(err.Error())
	}
	return told(done)
}

// attaching is a command for Bubble Tea that uses the process's own streams.
type attaching func() error

func (a attaching) Run() error        { return a() }
func (attaching) SetStdin(io.Reader)  {}
func (attaching) SetStdout(io.Writer) {}
func (attaching) SetStderr(io.Writer) {}
