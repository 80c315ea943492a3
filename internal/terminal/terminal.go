// Package terminal lends the caller's terminal to a command in a unit.
package terminal

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// Terminal says which of the caller's streams are one.
type Terminal struct {
	// Streams marks stdin, stdout and stderr. Without stdout, none is marked:
	// in a pipeline, another program may be using the terminal.
	Streams [3]bool
	in, out int
}

// Size is a terminal's size in characters, and in pixels.
type Size struct{ Rows, Columns, Width, Height uint16 }

// Find looks at the caller's streams.
func Find(stdin io.Reader, stdout, stderr io.Writer) Terminal {
	descriptor := func(file *os.File, ok bool) (int, bool) {
		if !ok {
			return -1, false
		}
		return int(file.Fd()), term.IsTerminal(int(file.Fd()))
	}
	var t Terminal
	file, ok := stdout.(*os.File)
	if t.out, t.Streams[1] = descriptor(file, ok); !t.Streams[1] {
		return Terminal{}
	}
	file, ok = stderr.(*os.File)
	_, t.Streams[2] = descriptor(file, ok)
	file, ok = stdin.(*os.File)
	t.in, t.Streams[0] = descriptor(file, ok)
	// A background job must leave the keyboard and its settings to the shell.
	if group, err := unix.IoctlGetInt(t.in, unix.TIOCGPGRP); err == nil && group != unix.Getpgrp() {
		t.Streams[0] = false
	}
	return t
}

// Is says whether a stream is a terminal, whatever the others are.
func Is(stream io.Writer) bool { return Find(nil, stream, nil).Streams[1] }

// Gone says that there was a terminal, and that it has hung up.
func (t Terminal) Gone() bool { return t.Streams[1] && !term.IsTerminal(t.out) }

// Size is the terminal's size, or zero.
func (t Terminal) Size() Size {
	size, err := unix.IoctlGetWinsize(t.out, unix.TIOCGWINSZ)
	if !t.Streams[1] || err != nil {
		return Size{}
	}
	return Size{Rows: size.Row, Columns: size.Col, Width: size.Xpixel, Height: size.Ypixel}
}

// Raw passes every key on untouched, until restore is called.
func (t Terminal) Raw() (restore func(), err error) {
	if !t.Streams[0] {
		return func() {}, nil
	}
	before, err := term.MakeRaw(t.in)
	// Restoring fails only if the terminal is gone.
	return func() { _ = term.Restore(t.in, before) }, err
}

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
