package rig

import (
	"bytes"
	"io"
	"os/exec"
	"strings"
	"sync"
)

// Background is a command that runs while the test goes on.
type Background struct {
	*exec.Cmd
	// Input is the command's stdin.
	Input          io.WriteCloser
	rig            *Rig
	stdout, stderr sharedBuffer
}

type sharedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// Background starts a prepared command.
func (r *Rig) Background(cmd *exec.Cmd) *Background {
	r.T.Helper()
	b := &Background{Cmd: cmd, rig: r}
	cmd.Stdout, cmd.Stderr = &b.stdout, &b.stderr
	var err error
	b.Input, err = cmd.StdinPipe()
	Must(r.T, err)
	Must(r.T, r.Launch(cmd))
	return b
}

// Await waits until the command has printed this on stdout.
func (b *Background) Await(words string) {
	b.rig.T.Helper()
	defer func() {
		if !strings.Contains(b.stdout.String(), words) {
			b.rig.T.Logf("stdout: %s\nstderr: %s", b.stdout.String(), b.stderr.String())
		}
	}()
	b.rig.Eventually("it prints "+words, func() bool { return strings.Contains(b.stdout.String(), words) })
}

// Finish waits for the command's end.
func (b *Background) Finish() Result {
	b.rig.T.Helper()
	if err := b.Wait(); b.ProcessState == nil {
		b.rig.T.Fatal(err)
	}
	return Result{t: b.rig.T, args: b.Args, Status: b.ProcessState.ExitCode(), Stdout: b.stdout.String(), Stderr: b.stderr.String()}
}
