package remote

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/program"
	"agent-supervisor/internal/text"
)

const (
	maxLine       = 4096
	maxComplaints = 6
	// lastWords is how long a program that has hung up may take to say why.
	lastWords = 2 * time.Second
)

// process is a program of the host's that talks to a remote. Reading and writing fail if the remote keeps it waiting.
type process struct {
	*bufio.Reader
	trip    *trip
	cmd     *exec.Cmd
	in, out *os.File
	ended   chan struct{}
	status  error
	// stateless says that each request to it is one to a web server.
	stateless bool

	mu sync.Mutex
	// patience is how long a read may wait, unless the remote owes no answer.
	patience time.Duration
	idle     bool

	// These come from its stderr. location is the latest such header in a trace.
	partial    []byte
	complaints []string
	location   string
}

// writerFunc and readerFunc make a stream of a method.
type (
	writerFunc func([]byte) (int, error)
	readerFunc func([]byte) (int, error)
)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
func (f readerFunc) Read(p []byte) (int, error)  { return f(p) }

func (t *trip) start(cmd *exec.Cmd) (*process, error) {
	stdin, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	out, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, in.Close())
	}
	defer stdout.Close()
	p := &process{trip: t, cmd: program.Detach(cmd), in: in, out: out, ended: make(chan struct{}), patience: t.server.Limits.Answer}
	p.Reader = bufio.NewReaderSize(readerFunc(p.read), maxPacket)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, writerFunc(p.hear)
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, in.Close(), out.Close())
	}
	go func() {
		defer close(p.ended)
		if p.status = cmd.Wait(); errors.Is(p.status, exec.ErrWaitDelay) {
			p.status = nil
		}
	}()
	return p, nil
}

// update changes what is waited for, and starts the clock again.
func (p *process) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	var deadline time.Time
	if !p.idle {
		deadline = time.Now().Add(p.patience)
	}
	_ = p.out.SetReadDeadline(deadline) // It fails once the process is over.
}

// await says whether the remote owes an answer.
func (p *process) await(owed bool) { p.update(func() { p.idle = !owed }) }

// allow sets how long the remote may be silent.
func (p *process) allow(patience time.Duration) { p.update(func() { p.patience = patience }) }

// answered is for when the remote has begun.
func (p *process) answered() { p.allow(p.trip.server.Limits.Silence) }

func (p *process) read(buffer []byte) (int, error) {
	p.update(func() {})
	return p.out.Read(buffer)
}

func (p *process) Write(data []byte) (int, error) {
	_ = p.in.SetWriteDeadline(time.Now().Add(p.trip.server.Limits.Silence)) // Then so does the write.
	defer p.update(func() {})
	return p.in.Write(data)
}

func (p *process) say(words string) error {
	_, err := io.WriteString(p, words)
	return err
}

func (p *process) line() (string, error) {
	line, err := p.ReadSlice('\n')
	return strings.TrimSuffix(string(line), "\n"), err
}

// hear takes its stderr. A meter of progress counts as a sign of life.
func (p *process) hear(data []byte) (int, error) {
	for _, c := range data {
		switch {
		case c == '\r' || c == '\n':
			p.heard(strings.TrimRight(string(p.partial), " "), c == '\r')
			p.partial = p.partial[:0]
		case len(p.partial) < maxLine:
			p.partial = append(p.partial, c)
		}
	}
	if bytes.Contains(data, []byte("% (")) || bytes.Contains(data, []byte("objects: ")) {
		p.answered()
	}
	return len(data), nil
}

// heard passes on what the server says, and keeps what git and ssh complain of. The rest may be a credential helper's, and is dropped.
func (p *process) heard(line string, overwritten bool) {
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
	}
	_, header, _ := strings.Cut(line, "<= Recv header: ")
	name, value, _ := strings.Cut(header, ": ")
	switch {
	case strings.EqualFold(name, "location"):
		p.location = value
	case starts("remote:"):
		if !overwritten && !isMeter(line) {
			p.trip.tell(line)
		}
	case starts("fatal: ", "error: ", "ERROR: ", "ssh: ", "Host key ", "Connection ", "kex_", "batch ", "LFS: ", "Error downloading ", "git: "),
		strings.Contains(line, "Permission denied"), strings.HasSuffix(line, ": not found"):
		if len(p.complaints) < maxComplaints {
			p.complaints = append(p.complaints, text.Cut(line, 500))
		}
	}
}

// isMeter is true of the last line of one, which git would not have shown to a program.
func isMeter(line string) bool {
	return strings.HasSuffix(line, ", done.") || strings.Contains(line, "% (") || strings.HasPrefix(line, "remote: Total ")
}

// stop hangs up, and kills the program unless it ends within a time.
func (p *process) stop(grace time.Duration) {
	p.in.Close()
	select {
	case <-p.ended:
	case <-time.After(grace):
		_ = p.cmd.Cancel() // It may just have ended.
		<-p.ended
	}
	p.out.Close()
}

// finish hangs up, and says whether the program was content.
func (p *process) finish() error {
	if p.stop(lastWords); p.status != nil {
		return p.explain(p.status)
	}
	return nil
}

// fail hangs up after an error in reading or writing, and returns the best account of it.
func (p *process) fail(cause error) error {
	if !errors.Is(cause, os.ErrDeadlineExceeded) {
		p.stop(lastWords)
		return p.explain(cause)
	}
	p.stop(0)
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Errorf("it gave no answer within %v", p.patience)
}

func (p *process) explain(cause error) error {
	words := strings.Join(p.complaints, "\n")
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(words, part) })
	}
	switch {
	case words == "" && (cause == nil || errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF)):
		return errors.New("it hung up")
	case words == "":
		return cause
	case has("terminal prompts disabled", "unable to get password", "Host key verification failed", "Permission denied ("):
		words += "\nThe supervisor never prompts, so git on the host must get in there without asking."
	}
	for _, name := range p.trip.login.LeftOut {
		if strings.Contains(name, ".") {
			words += "\nThe setting " + name + " was left out, since it names a file that the unit can write."
		}
	}
	return errors.New(words)
}
