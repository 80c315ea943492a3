package follow

import (
	"bytes"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/draft"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
)

// maxRemoved bounds the hooks that installers believe they have removed.
const maxRemoved = 256

// installers write all their hooks again each time that packages are installed.
var installers = text.Regexp(`\b(husky|lefthook|simple-git-hooks|pre-commit)\b`)

// lfsHook matches the hooks of Git LFS, whose message has changed between versions.
var lfsHook = text.Regexp(`^#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (?:echo >&2|printf >&2 "\\n%s\\n\\n") ` +
	`"(?:\\n)?[\w .,;'()/-]+(?:\\n)?"; exit 2; \}\ngit lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n$`)

// followHook lets an installer write to memory. If it only repeats what is
// there, nothing has been refused. Git LFS may also add its own hooks, without
// which a push would leave the large files behind.
func (w *Watch) followHook(c *fileop.Change, r mounts.Refusal, drafts *draft.Queue) (fd int, taken bool, err error) {
	if r.Kind != mounts.Protect || r.Rule != rules.Hooks && !strings.Contains(c.Host, "/.husky/_") {
		return -1, false, nil
	}
	host, argv := c.Host, c.Caller.Argv()
	isLFS := command.Of(argv) == "lfs"
	program := strings.Join(argv[:min(2, len(argv))], " ") // An interpreter comes first.
	there, _ := safefs.StatEntry(unix.AT_FDCWD, host)      // There may be nothing.
	if !isLFS && (!installers().MatchString(program) || there.Type != unix.DT_REG) {
		return -1, false, nil
	}
	dropped := blocked(c, r)
	dropped.Detail = "the installer's version differs, and was dropped"
	switch {
	case c.Op == fileop.Open:
		delete(w.removedHooks, host)
		fd, err := drafts.Open(nil, c.Flags, func(d *draft.Draft) {
			if !w.acceptHook(host, d, isLFS) {
				w.unit.Record(dropped)
			}
		})
		return fd, true, err
	case c.Op == fileop.Remove && !isLFS && len(w.removedHooks) < maxRemoved:
		w.removedHooks[host] = dropped
		return -1, true, nil
	}
	return -1, c.Op == fileop.Alter && !isLFS, nil
}

// acceptHook says whether a hook is as its installer wrote it, and installs one of Git LFS's.
func (w *Watch) acceptHook(host string, d *draft.Draft, isLFS bool) bool {
	want, err := d.Content(maxContent)
	if err != nil {
		return false
	}
	root, err := safefs.OpenDir("/")
	if err != nil {
		return false
	}
	defer root.Close()
	have, _, err := read(root, host[1:])
	if err != nil || have.Mode != 0 && bytes.Equal(have.Data, want) {
		return err == nil
	}
	if match := lfsHook().FindSubmatch(want); !isLFS || match == nil || string(match[1]) != path.Base(host) {
		return false
	}
	if have.Mode != 0 {
		return true // It is another version's, and does the same.
	}
	w.unit.Note(host)
	defer w.unit.Rearm()
	return w.replace(root, host[1:], unix.Stat_t{}, history.Content{Mode: fileMode(0o755), Data: want}, 0o755) == nil
}

// blocked is the event for a write that is dropped after its call has returned.
func blocked(c *fileop.Change, r mounts.Refusal) audit.Event {
	return audit.Event{
		Kind: audit.WriteBlocked, Source: audit.FromBroker, Path: c.Path, Rule: r.Rule.Pattern, Origin: r.Rule.Origin.String(),
		Expected: r.Expected, Syscall: c.Syscall, Process: c.Caller.Process(),
	}
}
