package scan

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"
)

var streams = []string{"stdout", "stderr"}

// entry is what a container printed, freed of its runtime's wrapping.
type entry struct {
	text, stamp []byte
	stream      int
	line        uint64
	// partial says that the stream's next entry continues the line.
	partial bool
	// bare says that there was no wrapping.
	bare bool
}

var dockerStart = []byte(`{"log":`)

// fromRuntime looks at the first two lines, as rotation or tail may tear one.
func fromRuntime(lines []byte) bool {
	for range 2 {
		var line []byte
		line, lines, _ = bytes.Cut(lines, []byte{'\n'})
		if _, ok := unwrapCRI(line); ok || bytes.HasPrefix(line, dockerStart) {
			return true
		}
	}
	return false
}

func (p *pass) unwrap(line []byte) (entry, error) {
	if !bytes.HasPrefix(line, dockerStart) {
		if e, ok := unwrapCRI(line); ok {
			return e, nil
		}
		return entry{text: line, bare: true}, nil
	}
	// Decoding is slow, and a whole line with no phrase can be left undecoded.
	whole := bytes.HasSuffix(line, []byte(`"}`)) && bytes.Contains(line, []byte(`\n","stream":`)) && !bytes.Contains(line, []byte(`\\n","`))
	if at, _ := findPhrase(line); at < 0 && whole && p.parts[0].line+p.parts[1].line == 0 {
		return entry{}, nil
	}
	return unwrapDocker(line)
}

// unwrapDocker reads {"log":"text\n","stream":"stderr","time":"..."}. A part
// that is not a line's last lacks the newline.
func unwrapDocker(line []byte) (entry, error) {
	var record struct{ Log, Stream, Time string }
	if json.Unmarshal(line, &record) != nil {
		return entry{text: line, bare: true}, errors.New("a Docker record is cut off or damaged, and is scanned as plain text")
	}
	text, whole := bytes.CutSuffix([]byte(record.Log), []byte{'\n'})
	return entry{text: text, stamp: []byte(record.Time), stream: max(slices.Index(streams, record.Stream), 0), partial: !whole}, nil
}

// unwrapCRI reads "TIME STREAM TAGS text", where the first tag is P for a part
// and F for the end of a line.
func unwrapCRI(line []byte) (e entry, ok bool) {
	e.stamp, line, _ = bytes.Cut(line, []byte{' '})
	stream, line, _ := bytes.Cut(line, []byte{' '})
	tags, text, _ := bytes.Cut(line, []byte{' '})
	tag, _, _ := bytes.Cut(tags, []byte{':'})
	e.text, e.stream, e.partial = text, slices.Index(streams, string(stream)), string(tag) == "P"
	return e, len(e.stamp) >= len("2006-01-02T15:04:05Z") && e.stamp[10] == 'T' && e.stream >= 0 && (e.partial || string(tag) == "F")
}

// splitStamp takes off the time that "docker logs -t" and its like put first.
func (e *entry) splitStamp() {
	var rest []byte
	e.stamp, rest, _ = bytes.Cut(e.text, []byte{' '})
	if !e.time().IsZero() {
		e.text = rest
	}
}

// time is zero if the log gives none.
func (e *entry) time() time.Time {
	t, _ := time.Parse(time.RFC3339Nano, string(e.stamp))
	t = t.UTC()
	if t.Year() < 1 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}
