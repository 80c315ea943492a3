package keys

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/text"
)

// Patience is how long a command may take to print a key.
const Patience = 30 * time.Second

// CommandError is the failure of a key's command. Its words are fit for the unit, and Said only for the operator.
type CommandError struct {
	Program string
	Cause   error
	// Said is the start of what it wrote to stderr.
	Said string
}

func (e *CommandError) Error() string {
	return fmt.Sprintf("its command %s failed: %v", e.Program, e.Cause)
}

// run gives the command no terminal to prompt on, and no directory or variable by which to find a unit's file.
func (h Host) run(ctx context.Context, argv []string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Patience, fmt.Errorf("it gave no answer within %v", Patience))
	defer cancel()
	path, _ := h.LookupEnv("PATH")
	dirs := slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool { return !filepath.IsAbs(dir) || !command.Untouched(dir, h.Writable) })
	program, err := h.find(argv[0], dirs)
	if err != nil {
		return "", &CommandError{Program: argv[0], Cause: err}
	}
	stdout, stderr := head{room: maxValue + 1}, head{room: 300}
	cmd := command.Detach(exec.CommandContext(ctx, program, argv[1:]...))
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", &stdout, &stderr
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return command.LeadsInto(variable, "", h.Writable) })
	cmd.Env = append(cmd.Env, "PATH="+strings.Join(dirs, ":"), "PWD=/")
	// A helper may leave an agent behind, which keeps its streams open.
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return "", &CommandError{argv[0], cmp.Or(context.Cause(ctx), err), text.Line(strings.TrimSpace(string(stderr.kept)))}
	}
	return clean("the output of its command "+argv[0], string(stdout.kept))
}

func (h Host) find(name string, dirs []string) (string, error) {
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if program, err := exec.LookPath(filepath.Join(dir, name)); err == nil && command.Untouched(program, h.Writable) {
			return program, nil
		}
	}
	return "", errors.New("it is not installed outside the workspace")
}

// head keeps the start of a stream.
type head struct {
	kept []byte
	room int
}

func (h *head) Write(p []byte) (int, error) {
	h.kept = append(h.kept, p[:min(len(p), h.room-len(h.kept))]...)
	return len(p), nil
}

// defaultLifetime is short of the quarter of an hour that the briefest common tokens last.
const defaultLifetime = 10 * time.Minute

// expiry is the end of the lifetime, or else sooner, if the value is a JSON Web Token that says so.
func expiry(value string, lifetime time.Duration) time.Time {
	now := time.Now()
	end := now.Add(cmp.Or(lifetime, defaultLifetime))
	var claims struct{ Exp float64 }
	if parts := strings.Split(value, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims) // Then it is no such token.
	}
	if stated := time.Unix(int64(claims.Exp), 0).Add(-margin); claims.Exp > 0 && stated.Before(end) {
		return stated
	}
	return end
}
