package redact

import (
	"unicode/utf16"
	"unicode/utf8"
)

const (
	esc = 0x1b
	// boxLead is the first byte of the characters that draw boxes.
	boxLead = 0xe2
	// maxParameters bounds a terminal's control sequence; two 24-bit colours fit.
	maxParameters = 48
)

// escapeReader reads one percent escape, backslash escape, control sequence or side of a box.
// A line may be wrapped anywhere in it.
type escapeReader struct {
	text  []byte
	n     int  // how much was read
	short bool // text ended before the answer was known
}

// read appends what the escape at the start of text stands for, if there is one.
func (r *escapeReader) read(dst []byte) (_ []byte, ok bool) {
	r.n = 1
	switch r.text[0] {
	case '%':
		return r.hexByte(dst)
	case esc:
		return dst, r.control()
	case boxLead:
		return dst, r.boxSide()
	}
	switch c := r.next(); c {
	case '"', '\\', '/', '\'', ' ': // a space follows where YAML continues a line
		return append(dst, c), true
	case 'b', 'f', 'n', 'r', 't':
		return dst, true // blanks
	case 'x':
		return r.hexByte(dst)
	case 'u':
		return r.unicode(dst)
	}
	return dst, false
}

func (r *escapeReader) next() byte {
	if r.n < len(r.text) && r.text[r.n] > '\r' {
		r.n++
		return r.text[r.n-1]
	}
	return r.nextLine()
}

func (r *escapeReader) nextLine() byte {
	if r.n < len(r.text) && r.text[r.n] == '\r' {
		r.n++
	}
	if r.n < len(r.text) && r.text[r.n] == '\n' {
		r.n++
	}
	if r.n == len(r.text) {
		r.short = true
		return 0
	}
	r.n++
	return r.text[r.n-1]
}

// number reads hex digits, or returns -1.
func (r *escapeReader) number(length int) rune {
	var value rune
	for range length {
		d := digit(r.next())
		if d == notDigit {
			return -1
		}
		value = value<<4 | rune(d)
	}
	return value
}

func (r *escapeReader) hexByte(dst []byte) ([]byte, bool) {
	value := r.number(2)
	if value < 0 {
		return dst, false
	}
	return append(dst, byte(value)), true
}

func (r *escapeReader) unicode(dst []byte) ([]byte, bool) {
	value := r.number(4)
	end := r.n
	switch {
	case value < 0:
		return dst, false
	case value == esc && r.control(): // coloured output, quoted in JSON
		return dst, true
	case utf16.IsSurrogate(value) && r.next() == '\\' && r.next() == 'u':
		if pair := utf16.DecodeRune(value, r.number(4)); pair != utf8.RuneError {
			return utf8.AppendRune(dst, pair), true
		}
	}
	r.n = end
	return utf8.AppendRune(dst, value), true
}

// control reads what follows ESC in a colour or a cursor movement. Titles, links
// and clipboard contents are not among them: they are text, and can hold a secret.
func (r *escapeReader) control() bool {
	switch r.next() {
	case '(':
		return r.next() == 'B'
	case '[':
		for range maxParameters {
			if c := r.next(); c < '0' || c > '?' {
				return letter(c)
			}
		}
	}
	return false
}

// boxSide reads the rest of │, ┃ or ║, which stand between the lines of text in a box.
func (r *escapeReader) boxSide() bool {
	for _, side := range [...]string{"│", "┃", "║"} {
		n := min(len(side), len(r.text))
		if string(r.text[:n]) == side[:n] {
			r.n, r.short = n, n < len(side)
			return !r.short
		}
	}
	return false
}

func letter(c byte) bool { return c|0x20-'a' < 26 }

const notDigit = 16

// digit returns the value of a hex digit.
func digit(c byte) byte { return digits[c] ^ notDigit }

// digits is a table because a comparison would be mispredicted on every other digit.
var digits = [256]byte{
	'0': 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
	'A': 26, 27, 28, 29, 30, 31,
	'a': 26, 27, 28, 29, 30, 31,
}
