// Package command is the one way to run git on the host, and the one test for
// whether a unit's process is git.
//
// A repository can name programs, and a unit can write files. Git that is run
// from here is never a unit's file, and starts no hook, monitor or maintenance.
package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"agent-supervisor/internal/safefs"
)

var hardening = []string{"-c", "core.hooksPath=" + os.DevNull, "-c", "core.fsmonitor=false", "-c", "gc.auto=0", "-c", "maintenance.auto=false"}

// Git is a git program, with the directory and the variables that it gets.
type Git struct {
	program, dir string
	env          []string
	// apart keeps the terminal's signals from it. Those are for its caller to act on.
	apart bool
}

// InScratch is git for a bare repository of our own, with none of the caller's
// environment or settings. Writable lists the host paths that a unit can write.
func InScratch(dir string, writable []string) (Git, error) {
	program, err := find(writable, "/usr/local/bin/git", "/usr/bin/git", "git")
	return Git{program, dir, []string{"GIT_DIR=" + dir, "HOME=" + dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_NO_REPLACE_OBJECTS=1", "LC_ALL=C"}, true}, err
}

// InWorkTree is the user's own git, with their environment and settings, for a work tree of theirs.
func InWorkTree(dir string) (Git, error) {
	program, err := find([]string{dir}, "git", "/usr/local/bin/git", "/usr/bin/git")
	return Git{program, dir, os.Environ(), false}, err
}

func find(writable []string, names ...string) (string, error) {
	for _, name := range names {
		program, err := exec.LookPath(name)
		if err == nil && Trusted(filepath.Dir(program), writable) && Trusted(program, writable) {
			return program, nil
		}
	}
	return "", errors.New("git is needed on the host; install it")
}

// Trusted says whether a path exists, and leads to no place that a unit can write.
func Trusted(path string, writable []string) bool {
	resolved, err := filepath.EvalSymlinks(path)
	return err == nil && filepath.IsAbs(resolved) && !slices.ContainsFunc(writable, func(dir string) bool { return safefs.Within(dir, resolved) })
}

// With adds or replaces variables.
func (g Git) With(variables ...string) Git {
	g.env = slices.Concat(g.env, variables)
	return g
}

// Command prepares git with these arguments.
func (g Git) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, g.program, slices.Concat(hardening, args)...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = g.dir, g.env, &syscall.SysProcAttr{Setpgid: g.apart}
	return cmd
}

// Output runs git, and returns what it printed.
func (g Git) Output(ctx context.Context, args ...string) (string, error) {
	var stdout strings.Builder
	cmd := g.Command(ctx, args...)
	cmd.Stdout = &stdout
	err := Run(cmd)
	return stdout.String(), err
}

// Run runs a prepared git to its end, and makes an error of what it says if it fails.
func Run(cmd *exec.Cmd) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("git: %w: %.500s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// Unfinished says whether an error is of a git that was killed or never ran, and so is no answer.
func Unfinished(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return err != nil && (!ok || !exit.Exited())
}

// Of returns the subcommand of a process that calls itself git, and "" for any other.
//
// A unit can call a process what it likes. So this may choose how a change is
// judged or explained, and never whether a protected path changes.
func Of(argv []string) string {
	if len(argv) == 0 {
		return ""
	}
	program := path.Base(argv[0])
	if subcommand, ok := strings.CutPrefix(program, "git-"); ok {
		return subcommand
	}
	if program != "git" {
		return ""
	}
	for i := 1; i < len(argv); i++ {
		if slices.Contains([]string{"-C", "-c", "--git-dir", "--work-tree", "--namespace"}, argv[i]) {
			i++
		} else if !strings.HasPrefix(argv[i], "-") {
			return argv[i]
		}
	}
	return ""
}

// ChecksOut says whether a process is a git that checks files out, and not one that edits them.
func ChecksOut(argv []string) bool {
	return !slices.Contains([]string{"", "apply", "mv", "rm"}, Of(argv))
}
