// Package witness records the changes that a unit's mounts refused. It only
// reports: nothing is protected by what it reads.
package witness

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Witness turns refused calls into events. It is not safe for concurrent use.
type Witness struct {
	// Plan returns the plan in force.
	Plan   func() *mounts.Plan
	Record func(audit.Event)

	// Root is an open handle of the unit's root directory.
	Root int

	describer Describer
}

// target is where an operand leads.
type target struct {
	effect
	path     string
	exists   bool
	readOnly bool
	// special is a device, pipe or socket, which a read-only mount leaves writable.
	special bool
}

// resolve follows an absolute path in the unit as the call did.
func (w *Witness) resolve(name string, e effect) target {
	flags := unix.O_NOFOLLOW
	if e == alters {
		flags = 0
	}
	t := w.locate(name, flags)
	if !t.exists {
		dir, base := path.Split(strings.TrimRight(name, "/"))
		t.path = path.Clean(name)
		if parent := w.locate(dir, 0); parent.exists {
			t.path, t.readOnly = path.Join(parent.path, base), parent.readOnly
		}
	}
	t.effect = e
	return t
}

func (w *Witness) locate(name string, flags int) target {
	file, err := w.open(name, unix.O_PATH|flags)
	if err != nil {
		return target{}
	}
	defer file.Close()
	var fs unix.Statfs_t
	resolved, linkErr := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	info, err := file.Stat()
	if errors.Join(err, linkErr, unix.Fstatfs(int(file.Fd()), &fs)) != nil {
		return target{}
	}
	special := info.Mode()&(os.ModeDevice|os.ModeNamedPipe|os.ModeSocket) != 0
	return target{path: resolved, exists: true, readOnly: fs.Flags&unix.ST_RDONLY != 0, special: special}
}

func (w *Witness) open(name string, flags int) (*os.File, error) {
	fd, err := safefs.Resolve(w.Root, name, unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// describe makes the event for a call that will fail with errno, unless the failure
// has nothing to do with protection.
func (w *Witness) describe(c call, errno unix.Errno, targets []target, process *audit.Process) (audit.Event, bool) {
	event := audit.Event{Kind: audit.WriteBlocked, Source: audit.FromSeccomp, Inferred: true, Process: process, Syscall: c.name}
	for _, t := range targets {
		if refusal, ok := w.Plan().At(t.path).Refusal(); ok && w.explains(refusal, errno, t) {
			event.Path, event.Rule, event.Origin = t.path, refusal.Rule.Pattern, refusal.Rule.Origin.String()
			event.Expected = refusal.Expected
			if process != nil && command.Of(process.Argv) != "" {
				event.Detail = hint(refusal)
			}
			return event, true
		}
	}
	if errno == unix.EXDEV {
		return event, false
	}
	for _, t := range targets {
		if t.readOnly && t.effect != aliases {
			event.Path, event.Rule = t.path, audit.RuleSystem
			return event, true
		}
	}
	// A link that the call went through is gone by now.
	event.Path, event.Rule = targets[len(targets)-1].path, audit.RuleUnresolved
	return event, errno == unix.EROFS || errno == unix.EBUSY && targets[0].effect == removes
}

func (w *Witness) explains(refusal mounts.Refusal, errno unix.Errno, t target) bool {
	switch {
	case errno == unix.EBUSY:
		return t.effect == removes
	case refusal.Kind == mounts.Pin:
		return false
	case errno == unix.EXDEV:
		// Package managers try to link from a read-only store before they copy.
		return t.readOnly && (t.effect != aliases || strings.HasPrefix(t.path, w.Plan().Workspace()+"/"))
	}
	return t.readOnly && t.effect != aliases
}

// hint is a way round, for when it is git that a mount has refused.
func hint(r mounts.Refusal) string {
	switch r.Rule {
	case rules.Config:
		return `git cannot save settings here without the broker: leave out -u ("git push origin HEAD"), pass --no-track, or use "git -c KEY=VALUE"`
	case rules.Worktree:
		return `other worktrees are read-only in a unit: add, remove and prune them on the host`
	case rules.Hooks, rules.Pointer, rules.Link:
		return ""
	}
	if r.Kind == mounts.Protect && !r.ReadOnly {
		return `git left the old content in place; "git update-index --skip-worktree PATH" keeps it out of your commits`
	}
	return ""
}
