// Package terminal lends the caller's terminal to a command in a unit.
package terminal

import (
	"io"
	"os"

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
