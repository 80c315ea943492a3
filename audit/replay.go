package audit

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"agent-supervisor/internal/state"
)

// followPause is how long a follower waits before it looks for more.
const followPause = 50 * time.Millisecond

// ReadOutput passes a unit's stored output to emit, which must not keep data.
// With follow it goes on until the unit ends. Where the cap cut the output
// short, a notice on "stderr" says so.
func ReadOutput(ctx context.Context, unit state.Unit, follow bool, emit func(stream string, data []byte) error) error {
	frames := &frameReader{path: unit.Path(outputFile)}
	defer frames.close()
	for {
		// Asked first: all that an ended unit wrote is then there to read.
		more := follow && unit.Running()
		frame, err := frames.next()
		for ; frame != nil && err == nil; frame, err = frames.next() {
			stream, data := frame[1], frame[headerSize:]
			if stream == capped {
				stream, data = stderr, fmt.Appendf(nil, "\nsupervisor: only the first %d MiB of output are stored\n", outputCap>>20)
			}
			if err := emit(streamNames[stream], data); err != nil {
				return err
			}
		}
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !unit.Running()) {
			return err
		}
		if !more {
			return nil
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// OutputAround returns, for each OutputAt of a unit's events, what the unit
// printed within reach bytes before it and after it.
func OutputAround(unit state.Unit, offsets []int64, reach int64) (before, after [][]byte, err error) {
	frames := &frameReader{path: unit.Path(outputFile)}
	defer frames.close()
	before, after = make([][]byte, len(offsets)), make([][]byte, len(offsets))
	var end int64
	for _, at := range offsets {
		end = max(end, at+reach)
	}
	for frames.offset < end {
		frame, err := frames.next()
		if frame == nil {
			return before, after, err
		}
		data := frame[headerSize:]
		size := int64(len(data))
		start := frames.offset - size
		part := func(from, to int64) []byte { return data[min(max(from-start, 0), size):min(max(to-start, 0), size)] }
		for i, at := range offsets {
			before[i] = append(before[i], part(at-reach, at)...)
			after[i] = append(after[i], part(at, at+reach)...)
		}
	}
	return before, after, nil
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(followPause):
		return nil
	}
}

// frameReader reads stored output, which may still be growing.
type frameReader struct {
	path   string
	file   *os.File
	buffer *bufio.Reader
	offset int64
}

// next returns a frame with its header, or nil if no whole frame is there yet.
func (r *frameReader) next() (frame []byte, err error) {
	if r.file == nil {
		if r.file, err = os.Open(r.path); err != nil {
			return nil, err
		}
		r.buffer = bufio.NewReaderSize(r.file, 2*(headerSize+maxFrame))
	}
	if frame, err = r.buffer.Peek(headerSize); err == nil {
		if frame[0] != Version || frame[1] > capped {
			return nil, fmt.Errorf("%s: byte %d is damaged, or from a later version; run \"supervisor audit verify\"", r.path, r.offset)
		}
		frame, err = r.buffer.Peek(headerSize + int(binary.BigEndian.Uint16(frame[2:])))
	}
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r.offset += int64(len(frame))
	_, err = r.buffer.Discard(len(frame))
	return frame, err
}

func (r *frameReader) close() {
	if r.file != nil {
		r.file.Close()
	}
}
