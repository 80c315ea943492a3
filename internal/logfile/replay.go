package logfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"agent-supervisor/internal/state"
)

// FollowPause is how long a follower waits before it looks for more.
const FollowPause = 50 * time.Millisecond

// ServiceOutputName is the file with the stored output of one of a unit's services.
func ServiceOutputName(service string) string { return "service-" + service + "." + OutputName }

// Replay passes the stored output in one of a unit's files to emit, which must not keep data.
// With follow it goes on until the unit ends. Where the cap cut the output
// short, a notice on "stderr" says so.
func Replay(ctx context.Context, u state.Unit, name string, follow bool, emit func(stream string, data []byte) error) error {
	frames := &FrameReader{Path: u.Path(name)}
	defer frames.Close()
	ctx, cancel := u.Watch(ctx)
	defer cancel()
	for {
		// Asked first: all that an ended unit wrote is then there to read.
		more := follow && u.Running()
		frame, err := frames.Next()
		for ; frame != nil && err == nil; frame, err = frames.Next() {
			stream, data := frame[1], frame[HeaderSize:]
			if stream == Capped {
				stream, data = Stderr, fmt.Appendf(nil, "\nsupervisor: only the first %d MiB of output are stored\n", OutputCap>>20)
			}
			if err := emit(StreamNames[stream], data); err != nil {
				return err
			}
		}
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !u.Running()) {
			return err
		}
		if !more {
			return nil
		}
		if err := Pause(ctx); err != nil {
			return err
		}
	}
}

// Pause waits for FollowPause, or until ctx ends.
func Pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(FollowPause):
		return nil
	}
}
