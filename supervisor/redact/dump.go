package redact

import (
	"bytes"
	"slices"
)

const (
	minOffset = 6 // digits, as od -Ax prints
	maxGroup  = 8
	maxRow    = 4 << 10
)

// dump reads the rows that xxd, od and hexdump print as the bytes that they
// show, passing over the offsets on the left and the text column on the right.
// A row starts with an offset, or with one space as under od -An.
type dump struct {
	track
	row
	// found waits for the end of the row, whose text column shows the secret again.
	found []finding
}

// finding is a match, and the end of the last of the same secret that overlap it.
type finding struct {
	start, end, last int64
	output           *output
}

// row is what is known of the current line.
type row struct {
	start   int64
	column  column
	colour  bool // within a control sequence
	styled  bool // there has been one
	offset  int  // its digits
	xxd     bool // the offset ended in a colon
	numeric bool // the last group was a number, not a character
	spaces  int  // since the last group
	group   [maxGroup]byte
	length  int
	place   place // of the group
}

type column uint8

const (
	offsetColumn column = iota
	groupColumn
	textColumn
	notRow
)

func (d *dump) read(st *stream, text []byte, offset int64) {
	for i := 0; i < len(text); i++ {
		if d.column == notRow {
			n := nextRow(text[i:])
			if n < 0 {
				break
			}
			i += n
			d.row = row{start: offset + int64(i) + 1}
			continue
		}
		switch c, at := text[i], offset+int64(i); {
		case c == '\n':
			d.endRow(st, at)
			d.row = row{start: at + 1}
		case at-d.start >= maxRow:
			d.endRow(st, at)
			d.abandon()
		case c == esc || d.colour:
			d.colour, d.styled = !letter(c), true
		case d.column == offsetColumn:
			d.readOffset(c)
		case d.column == groupColumn:
			d.readGroup(st, c, at)
		case c == '\r':
			d.endRow(st, at)
		}
	}
	d.keep(st.set.machine.live(d.state), 0)
}

// nextRow returns the index of the first newline that a row might follow, or -1.
func nextRow(text []byte) int {
	for i := 0; ; i++ {
		i += skipLines(text[i:])
		if i == len(text) || text[i] != '\n' {
			n := bytes.IndexByte(text[i:], '\n')
			if n < 0 {
				return -1
			}
			i += n
		}
		if i+2 >= len(text) || mayStartRow(text[i+1], text[i+2]) {
			return i
		}
	}
}

func mayStartRow(first, second byte) bool {
	return first == esc || second == esc || digit(second) != notDigit && (first == ' ' || digit(first) != notDigit)
}

func (d *dump) readOffset(c byte) {
	switch {
	case digit(c) != notDigit:
		d.offset++
	case c == '\r' && d.offset == 0 && d.styled: // a shell's line editor leaves one before the first row
	case c == ' ' && d.offset == 0, (c == ' ' || c == ':') && d.offset >= minOffset:
		d.column, d.xxd = groupColumn, c == ':'
	default:
		d.abandon()
	}
}

func (d *dump) readGroup(st *stream, c byte, at int64) {
	switch {
	case c == ' ' || c == '\r':
		d.endGroup(st)
		d.spaces++
		if d.offset == 0 && !d.numeric {
			d.abandon()
		}
	case d.length == 0 && d.numeric && d.spaces >= 2 && (d.xxd || c == '|' || c == '>'):
		d.column = textColumn
	case d.length == maxGroup, digit(c) == notDigit && (d.offset == 0 || d.length > 0 && d.group[0] != '\\'):
		d.abandon()
	default:
		if d.length == 0 {
			d.place.start = at
		}
		d.group[d.length], d.place.end = c, at+1
		d.length++
	}
}

func (d *dump) endGroup(st *stream) {
	if d.length == 0 {
		return
	}
	if d.length == 1 && d.offset > 0 { // a character of od -c
		d.numeric, d.spaces, d.length = false, 0, 0
		if !blank(d.group[0]) {
			d.step(st, d.group[0])
		}
		return
	}
	var scratch [maxGroup / 2]byte
	decoded, ok := groupBytes(scratch[:0], d.group[:d.length], d.xxd)
	d.numeric, d.spaces, d.length = len(decoded) > 0, 0, 0
	if !ok || d.offset == 0 && !d.numeric {
		d.abandon()
		return
	}
	for _, c := range decoded {
		if !blank(c) {
			d.step(st, c)
		}
	}
}

// groupBytes appends the bytes that a group of several characters shows. Its width tells its kind.
func groupBytes(dst, group []byte, bigEndian bool) ([]byte, bool) {
	base, size := byte(16), len(group)/2
	switch n := len(group); {
	case n == 2 && group[0] == '\\': // od -c spells blanks so
		return dst, true
	case n%3 == 0 && !bigEndian:
		base, size = 8, n/3
	case n%2 == 1:
		return dst, false
	}
	var value uint32
	for _, c := range group {
		if digit(c) >= base {
			return dst, false
		}
		value = value*uint32(base) + uint32(digit(c))
	}
	for i := range size {
		dst = append(dst, byte(value>>(8*i)))
	}
	if bigEndian {
		slices.Reverse(dst)
	}
	return dst, true
}

func (d *dump) step(st *stream, c byte) {
	a := st.set.machine
	if len(d.live) == cap(d.live) {
		d.keep(a.live(d.state), 1)
	}
	d.state = a.step(d.state, c)
	d.live = append(d.live, place{d.place.start, d.place.end})
	if o := a.nodes[d.state].output; o != 0 {
		d.find(st, &a.outputs[o])
	}
}

func (d *dump) find(st *stream, o *output) {
	matched := d.live[len(d.live)-int(o.length):]
	if n := len(d.found); n > 0 {
		f := &d.found[n-1]
		if f.output.secret == o.secret && matched[0].start >= f.start && matched[lineGrace-1].end < f.last {
			f.last = d.place.end
			return
		}
	}
	d.found = append(d.found, finding{st.spanStart(matched[0].start, matched[lineGrace-1].end, d.place.end), d.place.end, d.place.end, o})
}

func (d *dump) endRow(st *stream, at int64) {
	d.endGroup(st)
	if d.column == offsetColumn {
		d.abandon()
	}
	if d.column == textColumn {
		for i := range d.found {
			d.found[i].last = at
		}
	}
	d.flush()
}

// abandon gives up a line that turned out to be no row.
func (d *dump) abandon() {
	d.flush()
	d.reset()
	d.column, d.length = notRow, 0
}

func (d *dump) flush() {
	for _, f := range d.found {
		s := d.spans.add(f.start, f.end, f.output)
		s.last, s.encoding = f.last, asHex
	}
	d.found = d.found[:0]
}
