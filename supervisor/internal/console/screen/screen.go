// Package screen remembers what a terminal shows, so that another terminal can
// be brought to the same state. Its input is a unit's, and is not trusted: no
// sequence may make it crash, or take time or memory out of proportion.
package screen

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
)

const (
	// maxHistory and maxHistoryBytes bound the lines that are kept after they have scrolled off.
	maxHistory      = 2000
	maxHistoryBytes = 512 << 10
	// piece is how much is emulated before those lines become text, which is a hundredth the size of cells.
	piece = 256
	// maxUnfinished bounds the start of a sequence whose end has not come yet.
	maxUnfinished = 256
	// maxSide bounds the rows and the columns.
	maxSide = 1000
)

// Screen is an emulated terminal. It is not safe for concurrent use.
type Screen struct {
	answers  io.Writer
	emulator *vt.Emulator
	answered chan struct{}
	modes    modes

	history      []string
	historyBytes int
	// beneath draws the main screen, while the alternate one covers it.
	beneath    string
	unfinished []byte
}

// New returns an empty screen. It writes its answers to a program's queries
// from another goroutine, and that must not block.
func New(columns, rows int, answers io.Writer) *Screen {
	s := &Screen{answers: answers}
	s.start(min(columns, maxSide), min(rows, maxSide))
	return s
}

func (s *Screen) start(columns, rows int) {
	emulator, answered := vt.NewEmulator(columns, rows), make(chan struct{})
	s.emulator, s.answered = emulator, answered
	emulator.SetScrollbackSize(piece + maxSide)
	s.observe()
	go func() {
		defer close(answered)
		_, _ = io.CopyBuffer(s.answers, emulator, make([]byte, piece))
	}()
}

// Close ends the answers.
func (s *Screen) Close() {
	s.emulator.Close()
	<-s.answered
}

// Write takes a program's output.
func (s *Screen) Write(p []byte) {
	for rest := p; len(rest) > 0; {
		// The emulator joins a character and its accents only within one write.
		n := min(len(rest), piece)
		for n < len(rest) && n < 2*piece && rest[n] >= utf8.RuneSelf {
			n++
		}
		s.emulate(func() { _, _ = s.emulator.Write(rest[:n]) })
		rest = rest[n:]
	}
	s.unfinished = unfinished(append(s.unfinished, p[max(len(p)-maxUnfinished, 0):]...))
}

// emulate loses the picture, but not the unit, to a fault in the emulator.
func (s *Screen) emulate(step func()) {
	columns, rows := s.emulator.Width(), s.emulator.Height()
	defer func() {
		if recover() != nil {
			s.Close()
			s.start(columns, rows)
		}
	}()
	step()
	for i := range s.emulator.ScrollbackLen() {
		line := render(s.emulator.Scrollback().Line(i))
		s.history, s.historyBytes = append(s.history, line), s.historyBytes+len(line)
	}
	s.emulator.ClearScrollback()
	for len(s.history) > maxHistory || s.historyBytes > maxHistoryBytes {
		s.history, s.historyBytes = s.history[1:], s.historyBytes-len(s.history[0])
	}
}

// unfinished returns the end of some output, if that is part of a sequence or of a character.
func unfinished(tail []byte) []byte {
	tail = tail[max(len(tail)-maxUnfinished, 0):]
	if i := bytes.LastIndexByte(tail, ansi.ESC); i >= 0 {
		if _, _, _, state := ansi.DecodeSequence(tail[i:], ansi.NormalState, nil); state != ansi.NormalState {
			return tail[i:]
		}
	}
	for i := max(len(tail)-utf8.UTFMax, 0); i < len(tail); i++ {
		if !utf8.FullRune(tail[i:]) {
			return tail[i:]
		}
	}
	return nil
}

// Resize keeps the cursor's line in view, as terminals do.
func (s *Screen) Resize(columns, rows int) {
	columns, rows = min(columns, maxSide), min(rows, maxSide)
	if columns == s.emulator.Width() && rows == s.emulator.Height() {
		return
	}
	s.emulate(func() {
		if at := s.emulator.CursorPosition(); at.Y >= rows && !s.emulator.IsAltScreen() {
			_, _ = fmt.Fprintf(s.emulator, "\x1b[r\x1b[%dH%s\x1b[%d;%dH%s",
				maxSide, strings.Repeat("\x1bD", at.Y-rows+1), rows, at.X+1, s.unfinished)
		}
		s.emulator.Resize(columns, rows)
	})
	s.modes.region = ""
}

// Paint returns what brings a terminal of the same size to this screen's state.
// What that terminal showed before moves to its own history, and so do the
// lines that have scrolled off this screen.
func (s *Screen) Paint() string {
	var b strings.Builder
	rows := s.emulator.Height()
	b.WriteString("\r" + strings.Repeat("\n", rows) + ansi.CursorHomePosition)
	for _, line := range s.history {
		b.WriteString(line + "\r\n")
	}
	if s.emulator.IsAltScreen() {
		b.WriteString(s.beneath + s.modes.keysBeneath.set() + ansi.SetModeAltScreenSaveCursor + ansi.CursorHomePosition)
	}
	b.WriteString(s.rows())
	// Setting a region moves the cursor.
	b.WriteString(s.modes.set() + s.cursor())
	b.Write(s.unfinished)
	return b.String()
}

// Undo returns what takes a terminal that has shown the same output back to the modes that a shell expects.
func (s *Screen) Undo() string {
	undo := s.modes.reset()
	if s.emulator.IsAltScreen() {
		undo += ansi.ResetModeAltScreenSaveCursor + s.modes.keysBeneath.reset()
	}
	if len(s.unfinished) > 0 {
		undo = string(rune(ansi.CAN)) + undo
	}
	return undo
}

func (s *Screen) rows() string {
	rows, line := make([]string, s.emulator.Height()), make(uv.Line, s.emulator.Width())
	for y := range rows {
		for x := range line {
			line[x] = *s.emulator.CellAt(x, y)
		}
		rows[y] = render(line)
	}
	return strings.Join(rows, "\r\n")
}

func (s *Screen) cursor() string {
	at := s.emulator.CursorPosition()
	return ansi.CursorPosition(at.X+1, at.Y+1)
}

func render(line uv.Line) string {
	for _, cell := range slices.Backward(line) {
		if !cell.Equal(&uv.EmptyCell) {
			break
		}
		line = line[:len(line)-1]
	}
	// Most of what scrolls by has no style, and Render is slow to find that out.
	plain := make([]byte, 0, len(line))
	for i := range line {
		if !line[i].Style.IsZero() {
			return line.Render()
		}
		plain = append(plain, line[i].Content...)
	}
	return string(plain)
}
