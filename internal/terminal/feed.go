package terminal

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// patience is how long the end of a command waits for a reader that cannot be interrupted.
const patience = 50 * time.Millisecond

// Feed copies a caller's input to a command, and then closes the command's end.
// Stopping it leaves a file unread from there on. Any other reader may be in
// the middle of a Read, and is then left to it.
func Feed(to io.WriteCloser, from io.Reader) (stop func()) {
	if from == nil {
		to.Close()
		return func() {}
	}
	stopped, stopping, err := os.Pipe()
	if file, ok := from.(*os.File); ok && err == nil {
		from = interruptible{file, stopped}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer stopped.Close()
		defer to.Close()
		// Plain reads: splice would hold the pipe's lock while the caller's input is silent.
		_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
	}()
	return func() {
		stopping.Close()
		select {
		case <-done:
		case <-time.After(patience):
		}
	}
}

// interruptible reads from a file until the other end of a pipe is closed.
type interruptible struct{ file, stopped *os.File }

func (r interruptible) Read(p []byte) (int, error) {
	raw, err := r.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	fds := []unix.PollFd{{Fd: int32(r.stopped.Fd()), Events: unix.POLLIN}, {Events: unix.POLLIN}}
	for fds[0].Revents|fds[1].Revents == 0 && err == nil {
		err = raw.Control(func(fd uintptr) {
			fds[1].Fd = int32(fd)
			_, _ = unix.Poll(fds, -1) // After a signal it is asked again.
		})
	}
	if fds[0].Revents != 0 {
		return 0, io.EOF
	}
	return r.file.Read(p)
}
