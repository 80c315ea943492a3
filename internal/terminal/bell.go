package terminal

import (
	"slices"
	"time"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/time/rate"
)

// Bell adds rings to output on its way to a terminal, but never inside a sequence
// or a character, and only a few a minute. It is not safe for concurrent use.
type Bell struct {
	pace *rate.Limiter
	due  bool

	place place
	// partial is the start of a character.
	partial []byte
}

// place is where in a sequence the output has got to. The parser of package ansi
// would not do: it ends a title at any byte 0x9c, which many a character holds.
type place int

const (
	between place = iota
	inEscape
	inIntermediates
	inCSI
	inOSC
	// inString lasts to its terminator, since one for tmux holds other sequences.
	inString
	inStringsEscape
)

// NewBell returns a bell for output that has not begun.
func NewBell() *Bell { return &Bell{pace: rate.NewLimiter(rate.Every(20*time.Second), 3)} }

// Ring returns what to write at once. If that is nothing, Pass may add the ring later.
func (b *Bell) Ring() []byte {
	b.due = b.due || b.pace.Allow()
	return b.Pass(nil)
}

// Pass must see all output, and returns what to write in its place.
func (b *Bell) Pass(output []byte) []byte {
	at := -1
	for i, c := range output {
		// What is not ASCII may be an accent on the character before.
		if at < 0 && b.due && c < utf8.RuneSelf && b.isClear() {
			at = i
		}
		b.advance(c)
	}
	if at < 0 && b.due && b.isClear() {
		at = len(output)
	}
	if at < 0 {
		return output
	}
	b.due = false
	return slices.Concat(output[:at], []byte{ansi.BEL}, output[at:])
}

func (b *Bell) isClear() bool { return b.place == between && len(b.partial) == 0 }

func (b *Bell) advance(c byte) {
	if c < utf8.RuneSelf {
		b.partial, b.place = b.partial[:0], b.place.after(c)
		return
	}
	if utf8.RuneStart(c) {
		b.partial = b.partial[:0]
	}
	b.partial = append(b.partial, c)
	if !utf8.FullRune(b.partial) {
		return
	}
	// Each of these controls is short for an escape and a letter.
	if r, _ := utf8.DecodeRune(b.partial); r <= ansi.APC {
		b.place = b.place.after(ansi.ESC).after(byte(r) - '@')
	}
	b.partial = b.partial[:0]
}

func (p place) after(c byte) place {
	switch {
	case p == between && c != ansi.ESC, c == ansi.CAN, c == ansi.SUB:
		return between
	case p == inStringsEscape && c == '\\', p == inOSC && c == ansi.BEL:
		return between
	case p == inString && c == ansi.ESC:
		return inStringsEscape
	case p == inString, p == inStringsEscape:
		return inString
	case c == ansi.ESC:
		return inEscape
	case p == inOSC, c < ' ', c == ansi.DEL, p == inCSI && c < '@':
		return p
	case c < '0':
		return inIntermediates
	case p != inEscape:
		return between
	case c == '[':
		return inCSI
	case c == ']':
		return inOSC
	case c == 'P', c == 'X', c == '^', c == '_':
		return inString
	}
	return between
}
