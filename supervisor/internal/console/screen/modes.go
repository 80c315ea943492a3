package screen

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
)

// carried says which private modes go with a screen to another terminal, and whether each is on at first.
func carried(mode int) (usuallyOn, ok bool) {
	switch mode {
	case 7, 25: // wrapping, the cursor
		return true, true
	case 1, 66, // cursor keys, the keypad
		9, 1000, 1002, 1003, 1005, 1006, 1007, 1015, 1016, // the mouse
		1004, 2004, 2027, 2031, 2048: // focus, pasting, graphemes, reports of colour scheme and size
		return false, true
	}
	return false, false
}

// modes is what a terminal remembers beside its cells, and the emulator does not tell.
type modes struct {
	// unusual holds the private modes that are not as at first, with their value.
	unusual map[int]bool
	pen     uv.Style
	// These hold the sequence that set them, or nothing.
	region, cursorStyle, otherKeys string
	// Each screen has a stack of its own; keysBeneath is the main one's while it is covered.
	keys, keysBeneath keyStack
}

// keyStack holds the flags that were pushed in kitty's keyboard protocol.
type keyStack []int

const maxKeyStack = 16

func (k keyStack) set() (sequences string) {
	for _, flags := range k {
		sequences += fmt.Sprintf("\x1b[>%du", flags)
	}
	return sequences
}

func (k keyStack) reset() string {
	if len(k) == 0 {
		return ""
	}
	return fmt.Sprintf("\x1b[<%du", len(k))
}

func (m *modes) private(undo bool) string {
	var b strings.Builder
	for _, mode := range slices.Sorted(maps.Keys(m.unusual)) {
		on := m.unusual[mode] != undo
		switch {
		case mode == int(ansi.ModeNumericKeypad) && on:
			b.WriteString(ansi.KeypadApplicationMode)
		case mode == int(ansi.ModeNumericKeypad):
			b.WriteString(ansi.KeypadNumericMode)
		case on:
			b.WriteString(ansi.SetMode(ansi.DECMode(mode)))
		default:
			b.WriteString(ansi.ResetMode(ansi.DECMode(mode)))
		}
	}
	return b.String()
}

func (m *modes) set() string {
	return m.private(false) + m.region + m.cursorStyle + m.otherKeys + m.keys.set() + m.pen.String()
}

func (m *modes) reset() string {
	undo := m.private(true) + m.keys.reset()
	if m.region != "" {
		undo += ansi.SaveCursor + "\x1b[r" + ansi.RestoreCursor
	}
	if m.cursorStyle != "" {
		undo += "\x1b[0 q"
	}
	if m.otherKeys != "" {
		undo += "\x1b[>4m"
	}
	if !m.pen.IsZero() {
		undo += ansi.ResetStyle
	}
	return undo
}

// observe looks at sequences before the emulator does. A handler that returns true keeps its sequence from the emulator.
func (s *Screen) observe() {
	e, m := s.emulator, &s.modes
	*m = modes{unusual: map[int]bool{}}
	note := func(mode ansi.Mode, on bool) {
		_, private := mode.(ansi.DECMode)
		if usuallyOn, ok := carried(mode.Mode()); private && ok && on != usuallyOn {
			m.unusual[mode.Mode()] = on
		} else if private {
			delete(m.unusual, mode.Mode())
		}
	}
	e.SetCallbacks(vt.Callbacks{
		EnableMode:  func(mode ansi.Mode) { note(mode, true) },
		DisableMode: func(mode ansi.Mode) { note(mode, false) },
		AltScreen: func(on bool) {
			if on {
				m.keys, m.keysBeneath = nil, m.keys
			} else {
				m.keys, m.keysBeneath = m.keysBeneath, nil
			}
		},
	})
	s.bound()
	e.RegisterEscHandler('c', func() bool { *m = modes{unusual: map[int]bool{}}; return false })
	on := func(prefix, intermediate, final byte, see func(first int, all ansi.Params)) {
		e.RegisterCsiHandler(ansi.Command(prefix, intermediate, final), func(all ansi.Params) bool {
			first, _, _ := all.Param(0, 0)
			see(first, all)
			return false
		})
	}
	on('?', 0, 'h', func(mode int, _ ansi.Params) {
		if (mode == 1047 || mode == 1049) && !e.IsAltScreen() {
			s.beneath = s.rows() + s.cursor()
		}
	})
	on(0, 0, 'J', func(what int, _ ansi.Params) {
		if what == 3 {
			s.history, s.historyBytes = nil, 0
		}
	})
	on(0, 0, 'm', func(_ int, all ansi.Params) { uv.ReadStyle(all, &m.pen) })
	on(0, 0, 'r', func(top int, all ansi.Params) {
		bottom, _, _ := all.Param(1, 0)
		m.region = only(top > 1 || bottom > 0 && bottom < e.Height(), ansi.SetTopBottomMargins(top, bottom))
	})
	on(0, ' ', 'q', func(style int, _ ansi.Params) { m.cursorStyle = only(style > 0, ansi.SetCursorStyle(style)) })
	on('>', 0, 'm', func(resource int, all ansi.Params) {
		if level, _, _ := all.Param(1, 0); resource == 4 {
			m.otherKeys = only(level > 0, fmt.Sprintf("\x1b[>4;%dm", level))
		}
	})
	on('>', 0, 'u', func(flags int, _ ansi.Params) { m.keys = append(m.keys[max(len(m.keys)-maxKeyStack, 0):], flags) })
	on('<', 0, 'u', func(n int, _ ansi.Params) { m.keys = m.keys[:max(len(m.keys)-max(n, 1), 0)] })
	on('=', 0, 'u', func(flags int, _ ansi.Params) { m.keys = append(m.keys[:max(len(m.keys)-1, 0)], flags) })
}

// bound keeps from the emulator what it would spend time or memory on without limit.
func (s *Screen) bound() {
	const maxMode = 9999
	atMost := func(limit int) vt.CsiHandler {
		return func(all ansi.Params) bool {
			for i, p := range all {
				if n := p.Param(0); n > limit || n < 0 {
					all[i] = ansi.Param(limit)
				}
			}
			return false
		}
	}
	for _, final := range []byte("hl") {
		s.emulator.RegisterCsiHandler(ansi.Command(0, 0, final), atMost(maxMode))
		s.emulator.RegisterCsiHandler(ansi.Command('?', 0, final), atMost(maxMode))
	}
	for _, counted := range []byte("@ILMPSTXZb") {
		s.emulator.RegisterCsiHandler(ansi.Command(0, 0, counted), atMost(maxSide))
	}
	// Each cell could hold a link of its own, of any length.
	s.emulator.RegisterOscHandler(8, func([]byte) bool { return true })
}

func only(when bool, sequence string) string {
	if when {
		return sequence
	}
	return ""
}
