package redact

// blockSize keeps a block and its copies near the processor, and its indexes in 16 bits.
const blockSize = 8 << 10

// place is a range of the stream.
type place struct{ start, end int64 }

// block is a piece of the stream, as it came and with its escapes undone.
type block struct {
	offset    int64
	raw       []byte
	unescaped []byte
	escapes   []escape // after an empty one at the start
	near      int      // the escape last looked up; the next is seldom far off
	buffer    []byte
}

// escape says that raw[start:end] became unescaped[from:to].
type escape struct{ start, end, from, to int32 }

// load takes as much of text as can be unescaped. Unless text is the last, that
// leaves out an unfinished escape at its end.
func (b *block) load(text []byte, offset int64, last bool) {
	b.offset, b.escapes, b.near = offset, append(b.escapes[:0], escape{}), 0
	out, copied := b.buffer[:0], 0
	for i := nextEscape(text, 0); i < len(text); i = nextEscape(text, i) {
		var scratch [4]byte
		reader := escapeReader{text: text[i:]}
		meaning, ok := reader.read(scratch[:0])
		if reader.short && !last {
			text = text[:i]
			break
		}
		if !ok {
			i++
			continue
		}
		out = append(out, text[copied:i]...)
		b.escapes = append(b.escapes, escape{})
		e := &b.escapes[len(b.escapes)-1]
		e.start, e.end, e.from, e.to = int32(i), int32(i+reader.n), int32(len(out)), int32(len(out)+len(meaning))
		out = append(out, scratch[:]...)[:e.to] // a copy of fixed size needs no call
		i += reader.n
		copied = i
	}
	b.raw, b.unescaped = text, text
	if copied > 0 {
		out = append(out, text[copied:]...)
		b.buffer, b.unescaped = out, out
	}
}

var startsEscape = [256]bool{'%': true, '\\': true, esc: true, boxLead: true}

// nextEscape returns where an escape could next start, or the length of text.
func nextEscape(text []byte, i int) int {
	for near := min(i+4, len(text)); i < near; i++ { // escapes come in crowds
		if startsEscape[text[i]] {
			return i
		}
	}
	i += skipPlain(text[i:])
	for i < len(text) && !startsEscape[text[i]] {
		i++
	}
	return i
}

func unescapeAll(text []byte) []byte {
	var b block
	b.load(text, 0, true)
	return b.unescaped
}

// rawPlace locates raw[i]. A backslash escape or a colour is taken whole,
// because half of one would spoil a JSON string or confuse a terminal.
func (b *block) rawPlace(i int32) place {
	for b.escapes[b.near].start > i {
		b.near--
	}
	for b.near+1 < len(b.escapes) && b.escapes[b.near+1].start <= i {
		b.near++
	}
	if e := &b.escapes[b.near]; i < e.end && b.raw[e.start] != '%' {
		return b.place(e.start, e.end)
	}
	return b.place(i, i+1)
}

// unescapedPlace locates what unescaped[i] came from.
func (b *block) unescapedPlace(i int32) place {
	for b.escapes[b.near].from > i {
		b.near--
	}
	for b.near+1 < len(b.escapes) && b.escapes[b.near+1].from <= i {
		b.near++
	}
	e := &b.escapes[b.near]
	if i < e.to {
		return b.place(e.start, e.end)
	}
	return b.place(e.end+i-e.to, e.end+i-e.to+1)
}

func (b *block) place(start, end int32) place {
	return place{b.offset + int64(start), b.offset + int64(end)}
}
