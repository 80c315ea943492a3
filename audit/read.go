package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// Record is an event as read from a log.
type Record struct {
	Event
	// Raw is the stored line, without its newline. It is valid until the next is read.
	Raw []byte
}

// damage is a line that is no record. Reading goes on after it.
type damage struct {
	file   string
	line   uint64
	reason string
}

func (d *damage) Error() string { return fmt.Sprintf("%s:%d: %s", d.file, d.line, d.reason) }

// reader reads a log, which may still be growing.
type reader struct {
	file   *os.File
	buffer *bufio.Reader
	// line counts the whole lines read.
	line uint64
	// partial gathers a line that came in pieces, as far as maxLine.
	partial []byte
}

func openLog(path string) (*reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &reader{file: file, buffer: bufio.NewReaderSize(file, 32<<10)}, nil
}

func (r *reader) rewind() error {
	r.buffer.Reset(r.file)
	r.line, r.partial = 0, nil
	_, err := r.file.Seek(0, io.SeekStart)
	return err
}

// nextLine returns io.EOF if no whole line is there yet.
func (r *reader) nextLine() ([]byte, error) {
	for {
		piece, err := r.buffer.ReadSlice('\n')
		if err != nil || len(r.partial) > 0 {
			r.partial = append(r.partial, piece[:min(len(piece), logfile.MaxLine+1-len(r.partial))]...)
			piece = r.partial
		}
		if err == nil {
			r.line++
			r.partial = r.partial[:0]
			return bytes.TrimSuffix(piece, []byte("\n")), nil
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return nil, err
		}
	}
}

// next returns a record, a *Damage, io.EOF or the file's own error.
func (r *reader) next(withSettings bool) (Record, error) {
	line, err := r.nextLine()
	if err != nil {
		return Record{}, err
	}
	wanted := line
	if !withSettings && len(line) <= logfile.MaxLine {
		wanted = withoutSettings(line)
	}
	record, err := parse(wanted)
	record.Raw = line
	if err != nil {
		return record, &damage{r.file.Name(), r.line, err.Error()}
	}
	return record, nil
}

// torn describes what follows the last whole line, if anything does.
func (r *reader) torn() *damage {
	if len(r.partial) == 0 {
		return nil
	}
	return &damage{r.file.Name(), r.line + 1, "the last line is cut off"}
}

func parse(line []byte) (Record, error) {
	record := Record{Raw: line}
	if len(line) > logfile.MaxLine {
		return record, fmt.Errorf("the line is longer than %d MiB", logfile.MaxLine>>20)
	}
	// A field of the wrong type does not keep the version from being read.
	err := record.UnmarshalJSON(line)
	switch {
	case record.V > logfile.Version:
		return record, state.CheckVersion("it", record.V, logfile.Version)
	case err != nil || record.V != logfile.Version || record.Kind == "":
		return record, errors.New("not an audit record")
	}
	return record, nil
}

// Exit returns how the unit ended, or nil if its log does not say. It verifies nothing.
func (u Unit) Exit() (*Exit, error) {
	file, err := os.Open(u.path(logfile.RecordsName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	line, err := lastLine(file)
	if err != nil || line == nil {
		return nil, err
	}
	record, err := parse(line)
	if err != nil {
		return nil, fmt.Errorf("%s: last line: %w", file.Name(), err)
	}
	return record.Exit, nil
}

// lastLine returns nil if the file is empty or its last line is torn.
func lastLine(file *os.File) ([]byte, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	for reach := int64(4096); ; reach *= 16 {
		tail := make([]byte, min(size, reach))
		if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
			return nil, err
		}
		tail, whole := bytes.CutSuffix(tail, []byte("\n"))
		if !whole {
			return nil, nil
		}
		if start := bytes.LastIndexByte(tail, '\n'); start >= 0 || reach >= min(size, logfile.MaxLine) {
			return tail[start+1:], nil
		}
	}
}
