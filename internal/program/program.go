// Package program runs the user's own programs on the host, out of a unit's reach.
package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/text"
)

const (
	// maxStderr is how much a program may write to stderr, and maxSaid how much of its end is kept.
	maxStderr = 1 << 20
	maxSaid   = 300
)

// Host is where programs come from.
type Host struct {
	LookupEnv func(string) (string, bool)
	// Writable lists the paths that a unit can change. No program is taken from there.
	Writable []string
}

// Call is one run of a program.
type Call struct {
	Argv []string
	// Env adds to this process's variables.
	Env   []string
	Input []byte
	// Unless there is a Stdout, the program can outlive this process and come to no harm.
	Stdout io.Writer
}

// Failure is the error of a call. Its words are fit for the unit, and Said only for the operator.
type Failure struct {
	Program string
	Cause   error
	// Said is the end of what it wrote to stderr, safe to show.
	Said string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("its command %s failed: %v", f.Program, f.Cause)
}

// Run is Start, and then the wait.
func (h Host) Run(ctx context.Context, c Call) error { return h.Start(ctx, c)() }

// Start gives a program no terminal to prompt on, and no directory or variable by which to find a unit's
// file. The end of ctx kills it, with its children. wait must be called, and its error is a *Failure.
func (h Host) Start(ctx context.Context, c Call) (wait func() error) {
	cmd, stderr, err := h.start(ctx, c)
	return func() error {
		if err != nil {
			return &Failure{Program: c.Argv[0], Cause: err}
		}
		defer stderr.Close()
		// A program may leave an agent behind, which keeps its stdout open.
		if err := cmd.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return &Failure{c.Argv[0], cmp.Or(context.Cause(ctx), err), lastWords(stderr)}
		}
		return nil
	}
}

func (h Host) start(ctx context.Context, c Call) (_ *exec.Cmd, stderr *os.File, err error) {
	path, err := h.Find(c.Argv[0])
	if err != nil {
		return nil, nil, err
	}
	stdin, err := inMemory(c.Input, len(c.Input))
	if err != nil {
		return nil, nil, err
	}
	defer stdin.Close()
	if stderr, err = inMemory(nil, maxStderr); err != nil {
		return nil, nil, err
	}
	cmd := Detach(exec.CommandContext(ctx, path, c.Argv[1:]...))
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = "/", stdin, c.Stdout, stderr
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return LeadsInto(variable, "", h.Writable) })
	cmd.Env = slices.Concat(cmd.Env, c.Env, []string{"PATH=" + strings.Join(h.searchPath(), ":"), "PWD=/"})
	if err := cmd.Start(); err != nil {
		stderr.Close()
		return nil, nil, err
	}
	return cmd, stderr, nil
}

func (h Host) searchPath() []string {
	path, set := h.LookupEnv("PATH")
	if !set {
		path = "/usr/local/bin:/usr/bin:/bin"
	}
	return slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool { return !filepath.IsAbs(dir) || !Untouched(dir, h.Writable) })
}

// Find returns the path of the program that a call would run.
func (h Host) Find(name string) (string, error) {
	dirs := h.searchPath()
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && Untouched(path, h.Writable) {
			return path, nil
		}
	}
	return "", errors.New("it is not installed outside the workspace")
}

// inMemory returns a file that cannot grow. Unlike a pipe, it needs nobody at its other end.
func inMemory(content []byte, size int) (*os.File, error) {
	fd, err := unix.MemfdCreate("stream", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "stream")
	_, writing := file.WriteAt(content, 0)
	sizing := file.Truncate(int64(size))
	_, sealing := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK)
	if err := errors.Join(writing, sizing, sealing); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func lastWords(stderr *os.File) string {
	end, _ := stderr.Seek(0, io.SeekCurrent) // The program shared the offset.
	said := make([]byte, min(end, maxSaid))
	n, _ := stderr.ReadAt(said, end-int64(len(said)))
	return text.Line(strings.TrimSpace(string(said[:n])))
}

// Detach gives a program no terminal to ask on, and has its children end with it. After
// that Wait may return exec.ErrWaitDelay, since a shared ssh connection can outlast it.
func Detach(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, 200*time.Millisecond
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}
