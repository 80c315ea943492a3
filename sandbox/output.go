package sandbox

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	smallBuffer = 16 << 10
	// largePipe, the most that a user may ask for, is for outputs that fill the small buffer.
	largePipe   = 1 << 20
	largeBuffer = 128 << 10
)

// Output is one stream of a command's raw output.
type Output struct {
	Stream   string
	Terminal bool
	file     *os.File
}

func (o *Output) finish() { _ = o.file.SetReadDeadline(time.Now()) }

// CopyTo copies the stream to its end and closes it. If w fails, the command
// finds its own output closed, as it would in a pipeline.
func (o *Output) CopyTo(w io.Writer) error {
	defer o.file.Close()
	raw, err := o.file.SyscallConn()
	if err != nil {
		return err
	}
	buffer := make([]byte, smallBuffer)
	// What was written before the command ended is no more than a pipe holds.
	for left := largePipe; left > 0; {
		n, err := o.file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) })
			left -= n
		}
		if n <= 0 {
			break // A terminal ends with EIO, not with EOF.
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		if n == smallBuffer && len(buffer) == smallBuffer {
			buffer = make([]byte, largeBuffer)
			_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, largePipe) })
		}
	}
	return nil
}
