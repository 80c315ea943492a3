package sign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/text"
)

// patience is how long a program has to answer. That leaves time to touch a hardware key.
const patience = 20 * time.Second

// Host is where the user's programs and keys are.
type Host struct {
	User gitdir.User
	// Writable lists the host's paths that the unit can write by now, with no links in them.
	Writable func() []string
	// Scratch is a directory that the unit cannot see.
	Scratch string
}

// exposed says whether the way to a path leads through a place that the unit can write.
func (h Host) exposed(path string) bool {
	return !filepath.IsAbs(path) || !program.Untouched(path, h.Writable())
}

// find looks for a program among those that the unit cannot change.
func (h Host) find(name string, dirs []string) (string, error) {
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	} else if strings.Contains(name, "/") {
		dirs = nil
	}
	for _, dir := range dirs {
		if program, err := exec.LookPath(filepath.Join(dir, name)); err == nil && !h.exposed(program) {
			return program, nil
		}
	}
	return "", fmt.Errorf("%s is not installed outside the workspace and the writable mounts", name)
}

// programError is a program's failure. What it said is for the operator alone.
type programError struct {
	program, said string
	cause         error
}

func (e *programError) Error() string { return fmt.Sprintf("%s failed (%v)", e.program, e.cause) }

// Explain adds to an error what a program said, if anything.
func Explain(err error) string {
	if failed, ok := errors.AsType[*programError](err); ok && failed.said != "" {
		return text.Line(fmt.Sprintf("%v; %s said: %s", err, failed.program, failed.said))
	}
	return text.Line(err.Error())
}

// run gives a program no terminal or display to prompt on, and no directory or PATH in which to find a unit's file.
func (h Host) run(ctx context.Context, input, name string, args ...string) (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no answer within %v", patience))
	defer cancel()
	login := command.NewLogin(h.User, nil, h.Writable())
	path, err := h.find(name, filepath.SplitList(login.Getenv("PATH")))
	if err != nil {
		return "", "", err
	}
	var output, said strings.Builder
	cmd := program.Detach(login.Command(ctx, "/", append([]string{path}, args...)))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &output, &said
	// It may leave an agent behind, which keeps its streams open.
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		const maxSaid = 300
		lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(said.String()), "\n"), func(line string) bool { return strings.HasPrefix(line, gpgStatus) })
		return "", "", &programError{filepath.Base(name), text.Cut(strings.Join(lines, "; "), maxSaid), cmp.Or(context.Cause(ctx), err)}
	}
	return output.String(), said.String(), nil
}
