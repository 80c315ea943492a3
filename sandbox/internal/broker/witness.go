package broker

import (
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// A unit with mounts alone makes its own changes. A worker then finds what a call
// means as it always does, but only as a witness: nothing is protected by what it reads.

// witness records a change that is about to be made, if a mount will refuse it. It never sees the result.
func (w *Worker) witness(c *fileop.Change) {
	plan := w.Guards.Plan()
	for _, entry := range c.Entries() {
		readOnly := isReadOnly(entry)
		if !readOnly && c.Gone() == nil || entry.Look(w.files) != nil {
			continue
		}
		if plainFile := entry.Type == unix.DT_REG && !entry.MountRoot; plainFile && !readOnly || w.locate(entry, false) != nil {
			continue
		}
		r, guarded := plan.At(entry.Path).Refusal()
		switch {
		case !readOnly && (!guarded || entry.Type == 0 || !entry.MountRoot && r.Kind != mounts.Pin):
			continue // It is no mount point.
		case c.Op == fileop.Link && entry == c.From && (!guarded || !safefs.Within(plan.Workspace(), entry.Path)):
			return // Package managers try to link from a read-only store before they copy.
		case c.Op == fileop.Open && entry.Type != 0 && entry.Type != unix.DT_REG && entry.Type != unix.DT_DIR:
			return // A read-only mount leaves pipes and devices writable.
		case c.FailsAnyway(w.files, r.Kind == mounts.Pin && guarded) != 0:
			return
		}
		event := audit.Event{
			Kind: audit.WriteBlocked, Source: audit.FromSeccomp, Inferred: true, Path: entry.Path, Rule: audit.RuleSystem,
			Syscall: c.Syscall, Process: c.Caller.Process(),
		}
		if guarded {
			event.Rule, event.Origin, event.Expected = r.Rule.Pattern, r.Rule.Origin.String(), r.Expected
		}
		if guarded && event.Process != nil && command.Of(event.Process.Argv) != "" {
			event.Detail = hint(r)
		}
		w.Observer.Record(w.excuseProbe(c, r, event))
		return
	}
}

func isReadOnly(entry *fileop.Entry) bool {
	handle := entry.File
	if handle < 0 {
		handle = entry.Dir
	}
	var fs unix.Statfs_t
	return unix.Fstatfs(handle, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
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
