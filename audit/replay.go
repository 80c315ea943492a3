package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"agent-supervisor/internal/logfile"
)

// followPause is how long a follower waits before it looks for more.
const followPause = 50 * time.Millisecond

// ReadOutput passes the unit's stored output to emit, which must not keep data.
// With follow it goes on until the unit ends. Where the cap cut the output
// short, a notice on "stderr" says so.
func (u Unit) ReadOutput(ctx context.Context, follow bool, emit func(stream string, data []byte) error) error {
	frames := &logfile.FrameReader{Path: u.path(logfile.OutputName)}
	defer frames.Close()
	for {
		// Asked first: all that an ended unit wrote is then there to read.
		more := follow && u.Running()
		frame, err := frames.Next()
		for ; frame != nil && err == nil; frame, err = frames.Next() {
			stream, data := frame[1], frame[logfile.HeaderSize:]
			if stream == logfile.Capped {
				stream, data = logfile.Stderr, fmt.Appendf(nil, "\nsupervisor: only the first %d MiB of output are stored\n", logfile.OutputCap>>20)
			}
			if err := emit(logfile.StreamNames[stream], data); err != nil {
				return err
			}
		}
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !u.Running()) {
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

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(followPause):
		return nil
	}
}
