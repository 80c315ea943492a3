package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/inherit"
	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/internal/unitinit"
)

// Process is a command in a unit. It only ever gets pipes and a terminal of
// the unit's own: a file of the host could be opened anew, for writing.
type Process struct {
	Stdin   io.WriteCloser
	Outputs []*Output

	channel  *channel
	id       uint64
	terminal *os.File
}

// NotStarted is the error of a command that could not be found or run.
type NotStarted struct {
	error
	// Status is 126 or 127, as in a shell.
	Status int
}

// Command is something to run in a unit.
type Command struct {
	Argv, Env []string
	Dir       string
	// Terminal marks those of stdin, stdout and stderr that are on a terminal of this Size.
	Terminal [3]bool
	Size     Size
	// Traits are those of the process that asked for the command, if that is not this one.
	Traits *Traits
	// Main marks the command whose end is the unit's end. A unit runs it first.
	Main bool
	// Lifetime, if set, ends the whole unit after that long, even if this process has been stopped.
	Lifetime time.Duration
}

// Traits are what a process hands down: its limits, its priorities, its processors and its umask.
type Traits inherit.Traits

// Size is a terminal's size in characters, and in pixels.
type Size struct{ Rows, Columns, Width, Height uint16 }

// Spawn starts a command.
func (b *Box) Spawn(ctx context.Context, command Command) (_ *Process, err error) {
	p := &Process{channel: b.channel}
	var ours, theirs []*os.File
	defer func() {
		if err != nil {
			theirs = append(theirs, ours...)
		}
		_ = wire.CloseAll(theirs)
	}()
	for i, name := range []string{"stdin", "stdout", "stderr"} {
		if command.Terminal[i] {
			continue
		}
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		mine, other := reader, writer
		if i == 0 {
			mine, other, p.Stdin = writer, reader, writer
		} else {
			p.Outputs = append(p.Outputs, &Output{Stream: name, file: reader})
		}
		ours, theirs = append(ours, mine), append(theirs, other)
	}
	traits := inherit.Own()
	if command.Traits != nil {
		traits = inherit.Traits(*command.Traits)
	}
	a, err := b.channel.call(ctx, unitinit.Request{Spawn: &unitinit.Spawn{
		Argv: command.Argv, Env: command.Env, Dir: command.Dir, Terminal: command.Terminal, Size: unitinit.Size(command.Size),
		Traits: traits, Main: command.Main, Lifetime: command.Lifetime,
	}}, theirs...)
	if err != nil && a.Status != 0 {
		return nil, NotStarted{err, a.Status}
	} else if err != nil {
		return nil, err
	}
	p.id = a.ID
	if slices.Contains(command.Terminal[:], true) {
		p.attachTerminal(a.file, command.Terminal[0])
	}
	return p, nil
}

func (p *Process) attachTerminal(master *os.File, input bool) {
	p.terminal = master
	p.Outputs = append(p.Outputs, &Output{Stream: "stdout", Terminal: true, file: master})
	if input {
		p.Stdin = keyboard{master}
	}
}

// keyboard leaves the terminal open at the end of its input, for what is still to be read.
type keyboard struct{ io.Writer }

func (keyboard) Close() error { return nil }

// Signal signals the command's process group, if it is still there.
func (p *Process) Signal(ctx context.Context, number syscall.Signal) {
	_, _ = p.channel.call(ctx, unitinit.Request{Signal: &unitinit.Signal{Spawn: p.id, Number: number}})
}

// Resize resizes the command's terminal, if it has one still.
func (p *Process) Resize(size Size) {
	if raw, err := p.terminal.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns, Xpixel: size.Width, Ypixel: size.Height})
		})
	}
}

// Wait returns the command's status. From then on its outputs end where they
// run dry, whatever else may still hold them open.
func (p *Process) Wait(ctx context.Context) (int, error) {
	a, err := p.channel.next(ctx, p.id, true)
	p.Stdin.Close()
	for _, output := range p.Outputs {
		output.finish()
	}
	if errors.Is(err, ErrInitGone) {
		return 128 + int(unix.SIGKILL), err
	}
	return a.Status, err
}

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
