package spend

import "bytes"

// framing finds the JSON in a reply: all of it, or the data of server-sent events. It goes by
// the first byte, since some servers send no Content-Type, or the wrong one.
type framing struct {
	scanner
	format format
	// field is the start of an event's line, as far as that could be "data:".
	field   []byte
	afterCR bool
}

type format int

const (
	undecided format = iota
	plainJSON
	events
)

const dataField = "data:"

func (f *framing) write(p []byte) {
	// The last three are the bytes of a BOM.
	for f.format == undecided && len(p) > 0 && bytes.IndexByte([]byte(" \t\r\n\xef\xbb\xbf"), p[0]) >= 0 {
		p = p[1:]
	}
	switch {
	case len(p) == 0:
	case f.format == plainJSON, f.format == undecided && (p[0] == '{' || p[0] == '['):
		f.format = plainJSON
		f.scanner.write(p)
	default:
		f.format = events
		f.writeEvents(p)
	}
}

func (f *framing) writeEvents(p []byte) {
	for {
		end := bytes.IndexAny(p, "\r\n")
		if end < 0 {
			f.writeLine(p)
			return
		}
		f.writeLine(p[:end])
		if !f.afterCR || p[end] == '\r' {
			f.endLine()
		}
		f.afterCR, p = p[end] == '\r', p[end+1:]
	}
}

// writeLine takes a part of a line.
func (f *framing) writeLine(p []byte) {
	f.afterCR = f.afterCR && len(p) == 0
	n := min(len(p), len(dataField)-len(f.field))
	f.field = append(f.field, p[:n]...)
	if string(f.field) == dataField {
		f.scanner.write(p[n:])
	}
}

func (f *framing) endLine() {
	if len(f.field) == 0 {
		f.reset()
	}
	f.field = f.field[:0]
}
