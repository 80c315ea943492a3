// Package scan finds refusals in the logs of containers that the supervisor did
// not start. A program can print anything, so what it finds is only hearsay.
package scan

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/text"
)

const (
	// maxLine bounds a line, joined from its parts, and so the memory of a scan.
	maxLine   = 1 << 20
	blockSize = 64 << 10
)

// Scanner scans logs. All its functions must be set.
type Scanner struct {
	// Redact removes secrets from a line before anything is taken from it.
	Redact func(string) string
	// Found gets each refusal. An error ends the scan.
	Found func(*audit.Event) error
	// OnDamage hears of what had to be skipped.
	OnDamage func(error)
}

// pass is the scan of one log.
type pass struct {
	Scanner
	name string
	// line is the number of the next line.
	line uint64
	// parts holds the unfinished line of stdout and of stderr.
	parts   [2]entry
	sawJunk bool
	err     error
}

// Scan reads one log: plain text, Docker's json-file or CRI, gzipped or not.
func (s Scanner) Scan(name string, r io.Reader) error {
	p := &pass{Scanner: s, name: name, line: 1}
	plain, err := decode(r)
	if err == nil {
		err = p.read(plain)
	}
	for i := range p.parts {
		p.finish(&p.parts[i])
	}
	if err != nil {
		return fmt.Errorf("%s:%d: cannot read on: %w", name, p.line, err)
	}
	return p.err
}

func decode(r io.Reader) (_ io.Reader, err error) {
	buffered := bufio.NewReaderSize(r, blockSize)
	r = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		r, err = gzip.NewReader(buffered)
	}
	return text.WithoutBOM(r), err
}

// read passes on whole lines as soon as they have come, so that a pipe can be followed.
func (p *pass) read(r io.Reader) error {
	buffer := make([]byte, 0, maxLine+blockSize)
	skipping := false
	for p.err == nil {
		kept := len(buffer)
		n, err := r.Read(buffer[kept : kept+blockSize])
		buffer = buffer[:kept+n]
		if last := bytes.LastIndexByte(buffer[kept:], '\n'); last >= 0 {
			start, end := 0, kept+last+1
			if skipping {
				start, skipping = bytes.IndexByte(buffer, '\n')+1, false
				p.line++
			}
			p.block(buffer[start:end])
			buffer = append(buffer[:0], buffer[end:]...)
		}
		if len(buffer) > maxLine {
			if !skipping {
				p.tooLong(p.line)
			}
			buffer, skipping = buffer[:0], true
		}
		if err != nil {
			if len(buffer) > 0 && !skipping {
				p.checkJunk(buffer)
				p.take(buffer)
			}
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
	}
	return nil
}

// block takes whole lines. A runtime's log is read line by line, for lines come
// in parts there; in plain text only the lines with a phrase are looked at.
func (p *pass) block(lines []byte) {
	p.checkJunk(lines)
	if p.parts[0].line+p.parts[1].line > 0 || fromRuntime(lines) {
		for line := range bytes.Lines(lines) {
			p.take(line)
			p.line++
		}
		return
	}
	for at, _ := findPhrase(lines); at >= 0; at, _ = findPhrase(lines) {
		start, end := bytes.LastIndexByte(lines[:at], '\n')+1, at+bytes.IndexByte(lines[at:], '\n')+1
		p.line += countLines(lines[:start])
		p.take(lines[start:end])
		p.line++
		lines = lines[end:]
	}
	p.line += countLines(lines)
}

func countLines(text []byte) uint64 { return uint64(bytes.Count(text, []byte{'\n'})) }

func (p *pass) checkJunk(lines []byte) {
	if at := bytes.IndexByte(lines, 0); at >= 0 && !p.sawJunk {
		p.sawJunk = true
		p.damage(p.line+countLines(lines[:at]), "binary data; any text in it and after it is still scanned")
	}
}

// take handles one line of the file, which may be part of a line that was printed.
func (p *pass) take(line []byte) {
	e, err := p.unwrap(bytes.TrimRight(line, "\r\n"))
	if err != nil {
		p.damage(p.line, err.Error())
	}
	e.line = p.line
	whole := &p.parts[e.stream]
	if e.bare || whole.line == 0 && !e.partial {
		p.examine(&e)
		return
	}
	if whole.line == 0 {
		whole.line, whole.stamp, whole.stream = e.line, bytes.Clone(e.stamp), e.stream
	}
	if len(whole.text) <= maxLine {
		whole.text = append(whole.text, e.text...)
	}
	if !e.partial {
		p.finish(whole)
	}
}

func (p *pass) finish(whole *entry) {
	if len(whole.text) > maxLine {
		p.tooLong(whole.line)
	} else {
		p.examine(whole)
	}
	*whole = entry{text: whole.text[:0]}
}

func (p *pass) examine(e *entry) {
	if at, _ := findPhrase(e.text); at < 0 || p.err != nil {
		return
	}
	if e.bare {
		e.splitStamp()
	}
	event := refusal(p.Redact(string(e.text)))
	if event == nil {
		return
	}
	event.V, event.Source, event.Inferred = logfile.Version, audit.FromLogText, true
	event.File, event.Line, event.Time = p.name, e.line, e.time()
	if !e.bare {
		event.Stream = streams[e.stream]
	}
	p.err = p.Found(event)
}

func (p *pass) tooLong(line uint64) {
	p.damage(line, fmt.Sprintf("the line is longer than %d MiB, and is skipped", maxLine>>20))
}

func (p *pass) damage(line uint64, reason string) {
	p.OnDamage(fmt.Errorf("%s:%d: %s", p.name, line, reason))
}
